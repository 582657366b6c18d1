{{/* Says all that is missing or contradictory at once. */}}
{{- define "logweir.validate" -}}
{{- $faults := list -}}
{{- with .Values -}}
{{- $isOwn := or .config .existingConfigMap -}}
{{- if and $.Chart.IsRoot (hasKey . "enabled") -}}
{{- $faults = append $faults "enabled is only for the condition of a chart that depends on this one." -}}
{{- end -}}
{{- if not .image.repository -}}
{{- $faults = append $faults "Set image.repository. No image is published: build the Dockerfile, and push it to your registry." -}}
{{- end -}}
{{- if regexMatch `@|:[^/]*$` .image.repository -}}
{{- $faults = append $faults "image.repository takes no tag or digest. Put that into image.tag or image.digest." -}}
{{- end -}}
{{- if regexMatch `^[\w./-]+\.(conf|ya?ml)$` (toString .config) -}}
{{- $faults = append $faults "config is the configuration's text, not its file's name. Use --set-file config=FILE." -}}
{{- end -}}
{{- if not (or $isOwn .opensearch.url) -}}
{{- $faults = append $faults "Set opensearch.url, or give a configuration with --set-file config=FILE or existingConfigMap." -}}
{{- end -}}
{{- if and $isOwn (values .opensearch | compact) -}}
{{- $faults = append $faults "opensearch.* shapes only the built-in configuration. Remove it, or your own configuration." -}}
{{- end -}}
{{- if regexMatch "^[^/]*//[^/]*@" .opensearch.url -}}
{{- $faults = append $faults "opensearch.url would put its password into a ConfigMap. Use opensearch.credentialsSecret." -}}
{{- end -}}
{{- if and .existingConfigMap (or .config .files .restartOnChange) -}}
{{- $faults = append $faults "existingConfigMap goes with none of config, files and restartOnChange." -}}
{{- end -}}
{{- if hasKey .files .configFile -}}
{{- $faults = append $faults (printf "files has %s, which is the name of the configuration. Give that as config." .configFile) -}}
{{- end -}}
{{- if not (include "logweir.ports" $) -}}
{{- $faults = append $faults "ports needs at least one port." -}}
{{- end -}}
{{- if not (or .serviceAccount.create .serviceAccount.name) -}}
{{- $faults = append $faults "Without serviceAccount.create, set serviceAccount.name." -}}
{{- end -}}
{{- end -}}
{{- if $faults -}}
{{- fail (print "\n" (join "\n" $faults)) -}}
{{- end -}}
{{- end -}}

{{- define "logweir.builtInConfig" -}}
{{- $any := include "logweir.anyAddress" . -}}
inputs:
  {{- range include "logweir.ports" . | fromYamlArray }}
  {{- if not (has .name (list "forward" "otlp")) }}
  {{- fail (printf "The built-in configuration has no input for ports.%s. Give your own as config." .name) }}
  {{- end }}
  {{ .name }}:
    {{ .name }}: { listen: "{{ $any }}:{{ .port }}" }
  {{- end }}
routes:
  main:
    - volume:
        labels: { namespace: $.kubernetes.namespace_name }
    - to: [logs]
outputs:
  logs:
    opensearch:
      {{- with .Values.opensearch }}
      urls: [{{ quote .url }}]
      index: {{ .index | default "logs-%Y.%m.%d" | quote }}
      tag_key: tag
      {{- with .credentialsSecret }}
      username: { file: /etc/logweir-secrets/{{ . }}/username }
      password: { file: /etc/logweir-secrets/{{ . }}/password }
      {{- end }}
      {{- if or .caSecret .clientCertSecret }}
      tls:
        {{- with .caSecret }}
        ca: /etc/logweir-secrets/{{ . }}/ca.crt
        {{- end }}
        {{- with .clientCertSecret }}
        cert: /etc/logweir-secrets/{{ . }}/tls.crt
        key: /etc/logweir-secrets/{{ . }}/tls.key
        {{- end }}
      {{- end }}
      {{- end }}
{{ end -}}

{{/* A ConfigMap's keys have no slashes. */}}
{{- define "logweir.fileKey" -}}
{{- contains "/" . | ternary (printf "%s-%s" (sha256sum . | trunc 8) (base .)) . -}}
{{- end -}}

{{- define "logweir.configData" -}}
{{- $text := .Values.config -}}
{{- if not $text -}}
{{- $text = include "logweir.builtInConfig" . -}}
{{- else if kindIs "map" $text -}}
{{- $text = toPrettyJson $text -}}
{{- end -}}
{{- $parts := dict "data" dict "binaryData" dict -}}
{{- range $path, $text := set (deepCopy .Values.files) .Values.configFile $text -}}
{{- $key := include "logweir.fileKey" $path -}}
{{- /* As text these would be changed or refused on their way. U+FFFD matches what is no UTF-8. */ -}}
{{- if regexMatch `<no value>|[\x7f-\x9f\x{feff}\x{fffd}-\x{ffff}]` $text -}}
{{- $_ := b64enc $text | set $parts.binaryData $key -}}
{{- else -}}
{{- $_ := set $parts.data $key $text -}}
{{- end -}}
{{- end -}}
data: {{ toJson $parts.data }}
binaryData: {{ toJson $parts.binaryData }}
{{- end -}}

{{/* `ports` without the removed ones, and with their defaults. */}}
{{- define "logweir.ports" -}}
{{- range $name, $it := .Values.ports }}
{{- if $it }}
- name: {{ quote $name }}
  port: {{ int $it.port }}
  servicePort: {{ $it.servicePort | default $it.port | int }}
  protocol: {{ $it.protocol | default "TCP" }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes a list of ports and the key of their number. Gives those that share their number, as text. */}}
{{- define "logweir.twinPorts" -}}
{{- $twins := list -}}
{{- range $one := first . }}{{ range $other := first $ -}}
{{- if and (ne $one.name $other.name) (eq (get $one (last $) | int) (get $other (last $) | int)) -}}
{{- $twins = append $twins (printf "%s:%d/%s" $one.name (get $one (last $) | int) $one.protocol) -}}
{{- end -}}
{{- end }}{{ end -}}
{{- sortAlpha $twins | join " " -}}
{{- end -}}

{{/*
A patch from the client, which is all that Helm 3 sends, knows a port by its number alone. It leaves
a new UDP twin out, and removes the TCP port along with an old one.
*/}}
{{- define "logweir.validateTwinPorts" -}}
{{- $name := include "logweir.name" . -}}
{{- $ports := include "logweir.ports" . | fromYamlArray -}}
{{- range $suffix, $key := dict "" "servicePort" "-headless" "port" -}}
{{- with lookup "v1" "Service" $.Release.Namespace (print $name $suffix) -}}
{{- $isPatched := true -}}
{{- range .metadata.managedFields }}{{ if eq .operation "Apply" }}{{ $isPatched = false }}{{ end }}{{ end -}}
{{- if and $isPatched (ne (include "logweir.twinPorts" (list .spec.ports "port")) (include "logweir.twinPorts" (list $ports $key))) -}}
{{- fail (printf "\nWithout server-side apply, Helm cannot change TCP and UDP ports that share a number. First run:\nkubectl --namespace %s delete --cascade=orphan statefulset/%s\nkubectl --namespace %[1]s delete service/%[2]s service/%[2]s-headless" $.Release.Namespace $name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

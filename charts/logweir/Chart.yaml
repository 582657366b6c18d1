apiVersion: v2
name: logweir
description: A log aggregator with a disk buffer. Forward and OTLP in, OpenSearch out.
type: application
version: 0.1.0
appVersion: "0.1.0"
# For the sleep before a stop, which needs no shell.
kubeVersion: ">=1.30.0-0"

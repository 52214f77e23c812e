{{- if .Values.monitoring.enabled }}
{{- range $component := list "node" "gateway" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: offshoot-{{ $component }}
  labels:
    {{- include "offshoot.labels" $ | nindent 4 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "offshoot.selector" $component | nindent 6 }}
  podMetricsEndpoints:
    - authorization:
        credentials: {name: {{ include "offshoot.tokenSecret" $ | quote }}, key: token}
      {{- if eq $component "node" }}
      port: https
      scheme: https
      tlsConfig:
        serverName: offshoot-nodes
        ca:
          secret: {name: {{ include "offshoot.nodesSecret" $ | quote }}, key: ca.crt}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- else }}
      port: api
      {{- if $.Values.gateway.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ required "set monitoring.gatewayName to a name in the gateway's certificate" $.Values.monitoring.gatewayName | quote }}
      {{- end }}
      {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: offshoot
  labels:
    {{- include "offshoot.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: offshoot-dashboard
  labels:
    {{- include "offshoot.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  offshoot.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}

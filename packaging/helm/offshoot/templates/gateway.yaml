{{- $gateway := .Values.gateway }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty $gateway.tlsSecret)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offshoot-gateway
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels: {{- include "offshoot.selector" "gateway" | nindent 6 }}
  strategy:
    # There is always one that renews the leases.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "offshoot.selector" "gateway" | nindent 8 }}
      annotations: {{- toYaml $gateway.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: offshoot-gateway
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml (merge (dict) $gateway.nodeSelector (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64")) | nindent 8 }}
      tolerations: {{- toYaml $gateway.tolerations | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "offshoot.selector" "gateway" | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          {{- include "offshoot.image" . | nindent 10 }}
          args:
            - gateway
            - --kubernetes
            - {{ printf "--bind=%s:8889" .Values.bindAddress | quote }}
            - --token-file=/run/offshoot/token/token
            - --lease-secs={{ $gateway.leaseSeconds }}
            {{- with .Values.store.url }}
            - {{ printf "--store=%s" . | quote }}
            {{- end }}
            {{- if $gateway.tlsSecret }}
            - --tls-cert=/run/offshoot/tls/tls.crt
            - --tls-key=/run/offshoot/tls/tls.key
            {{- end }}
            {{- range $gateway.args }}
            - {{ . | quote }}
            {{- end }}
          env:
            # The nodes' authority, and the system's for the store and for registries.
            - {name: SSL_CERT_DIR, value: "/run/offshoot/authority:/etc/ssl/certs"}
            {{- with $gateway.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.store.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - {name: api, containerPort: 8889}
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # /healthz fails while no node answers, and a restart would not help with that.
          livenessProbe:
            httpGet: {path: /ui/, port: api, scheme: {{ $scheme }}}
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 15
          lifecycle:
            # Meanwhile the Service stops sending it new connections.
            preStop:
              sleep: {seconds: 3}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml $gateway.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: token, mountPath: /run/offshoot/token, readOnly: true}
            - {name: authority, mountPath: /run/offshoot/authority, readOnly: true}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /run/offshoot/tls, readOnly: true}
            {{- end }}
            {{- with $gateway.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: token
          secret: {secretName: {{ include "offshoot.tokenSecret" . | quote }}, defaultMode: 288}
        - name: authority
          secret:
            secretName: {{ include "offshoot.nodesSecret" . | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- with $gateway.tlsSecret }}
        - name: tls
          secret: {secretName: {{ . | quote }}, defaultMode: 288}
        {{- end }}
        {{- with $gateway.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: offshoot
  labels: {{- include "offshoot.labels" . | nindent 4 }}
  annotations: {{- toYaml $gateway.service.annotations | nindent 4 }}
spec:
  type: {{ $gateway.service.type }}
  selector: {{- include "offshoot.selector" "gateway" | nindent 4 }}
  ports:
    - {name: {{ lower $scheme }}, port: {{ $gateway.service.port }}, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offshoot-gateway
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "offshoot.selector" "gateway" | nindent 6 }}

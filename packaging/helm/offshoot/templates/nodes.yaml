{{- $nodes := .Values.nodes }}
{{- if and (not $nodes.privileged) (not $nodes.devices) (eq $nodes.accel "kvm") }}
{{- fail "without nodes.privileged, nodes.devices must name the resource that gives /dev/kvm" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: offshoot-nodes
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "offshoot.selector" "node" | nindent 6 }}
  # The gateways wake a node's sandboxes before the next node is upgraded.
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate:
      # Only one daemon at a time can have the home.
      maxSurge: 0
      maxUnavailable: {{ $nodes.maxUnavailable }}
  template:
    metadata:
      labels: {{- include "offshoot.selector" "node" | nindent 8 }}
      annotations: {{- toYaml $nodes.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $nodes.terminationGracePeriodSeconds }}
      priorityClassName: {{ $nodes.priorityClassName | quote }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml (merge (dict) $nodes.nodeSelector (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64")) | nindent 8 }}
      tolerations: {{- toYaml $nodes.tolerations | nindent 8 }}
      containers:
        - name: daemon
          {{- include "offshoot.image" . | nindent 10 }}
          args:
            - serve
            - --kubernetes
            - --accel={{ $nodes.accel }}
            - {{ printf "--bind=%s:8889" .Values.bindAddress | quote }}
            - --token-file=/run/offshoot/token/token
            - --tls-cert=/run/offshoot/tls/tls.crt
            - --tls-key=/run/offshoot/tls/tls.key
            {{- range $nodes.args }}
            - {{ . | quote }}
            {{- end }}
          env: {{- toYaml $nodes.env | nindent 12 }}
          ports:
            - {name: https, containerPort: 8889}
          # Opening a home with many sandboxes takes time.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 10
          # A daemon that hangs cannot suspend its sandboxes, so it gets long to recover.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 10
          lifecycle:
            # Meanwhile the gateways learn of the pod's end, and hold new calls back.
            preStop:
              sleep: {seconds: 3}
          securityContext:
            {{- if $nodes.privileged }}
            privileged: true
            {{- else }}
            capabilities:
              drop: [ALL]
              add:
                # For the owners of files and the roots of builds, and for the user namespaces of links and builds.
                {{- list "CHOWN" "DAC_OVERRIDE" "FOWNER" "FSETID" "SETFCAP" "SETGID" "SETUID" "SYS_CHROOT" | toYaml | nindent 16 }}
                {{- if ne $nodes.accel "kvm" }}
                # The emulated host's file server does not start without these.
                - MKNOD
                - SETPCAP
                {{- end }}
            appArmorProfile: {type: Unconfined}
            seccompProfile:
              {{- if $nodes.seccompProfile }}
              type: Localhost
              localhostProfile: {{ $nodes.seccompProfile | quote }}
              {{- else }}
              type: Unconfined
              {{- end }}
            {{- end }}
          resources: {{- toYaml (merge (dict) $nodes.resources (dict "limits" $nodes.devices)) | nindent 12 }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/offshoot}
            - {name: cache, mountPath: /var/cache/offshoot}
            - {name: token, mountPath: /run/offshoot/token, readOnly: true}
            - {name: tls, mountPath: /run/offshoot/tls, readOnly: true}
            {{- with $nodes.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: home
          hostPath: {path: {{ $nodes.homePath | quote }}, type: DirectoryOrCreate}
        - name: cache
          hostPath: {path: {{ $nodes.cachePath | quote }}, type: DirectoryOrCreate}
        - name: token
          secret: {secretName: {{ include "offshoot.tokenSecret" . | quote }}, defaultMode: 256}
        - name: tls
          secret: {secretName: {{ include "offshoot.nodesSecret" . | quote }}, defaultMode: 256}
        {{- with $nodes.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
# The gateways find the daemons in this Service's EndpointSlices.
apiVersion: v1
kind: Service
metadata:
  name: offshoot-nodes
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "offshoot.selector" "node" | nindent 4 }}
  ports:
    - {name: https, port: 8889}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: offshoot-nodes
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "offshoot.selector" "node" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: https
      from:
        - podSelector:
            matchLabels: {{- include "offshoot.selector" "gateway" | nindent 14 }}
        {{- with .Values.networkPolicy.alsoFrom }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}

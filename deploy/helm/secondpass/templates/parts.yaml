{{- range $name := list "gate" "critic" "console" }}
{{- $part := index $.Values $name }}
{{- if int $part.replicas }}
{{- $this := list $ $name }}
{{- $fullName := printf "%s-%s" $.Release.Name $name }}
{{- $labels := include "secondpass.labels" $this }}
{{- $file := include "secondpass.file" $this }}
{{- $console := eq $name "console" }}
{{- /* `helm upgrade --reuse-values` brings no defaults, so the first release's values have no `disk` at all. */}}
{{- $disk := and (eq $name "gate") ($part.disk).size }}
{{- $files := merge (dict "file.yaml" $file) (ternary dict $.Values.policyFiles $console) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
data: {{ toJson $files }}
---
apiVersion: apps/v1
kind: {{ if $disk }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  {{- /* A StatefulSet's name and a hash must fit in a label. */}}
  name: {{ if $disk }}{{ $fullName | trunc 52 | trimAll "-." }}{{ else }}{{ $fullName }}{{ end }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $part.replicas }}
  # An old worker leaves only once a new one has been answering for a while.
  minReadySeconds: 10
  {{- if $disk }}
  serviceName: {{ $fullName }}
  # Updates still go one pod at a time. Starts need no order, and a pod that is not ready holds up no other's.
  podManagementPolicy: Parallel
  # A disk that no worker has any more would keep personal data for good.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote $disk }}}
        {{- with $part.disk.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/files: {{ toJson $files | sha256sum | quote }}
        {{- if not $console }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- end }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      {{- with $part.serviceAccount }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      # Or a Service named secondpass-console would set SECONDPASS_CONSOLE_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        {{- if $disk }}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $name }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          args: [{{ ternary "console" "run" $console }}]
          env: {{- include "secondpass.env" $this | trim | nindent 12 }}
          {{- with $part.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ ternary 8080 9464 $console }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            {{- if $console }}
            # Its /healthz fails while Kafka is away, which a restart would not mend.
            tcpSocket: {port: http}
            {{- else }}
            httpGet: {path: /healthz, port: http}
            {{- end }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ ternary "/healthz" "/readyz" $console }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $part.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/secondpass/config, readOnly: true}
            {{- if $disk }}
            - {name: state, mountPath: /var/lib/secondpass}
            {{- end }}
            {{- if $console }}
            - {name: index, mountPath: /var/cache/secondpass}
            {{- end }}
            {{- if $.Values.kafka.caSecret }}
            - {name: ca, mountPath: /etc/secondpass/ca, readOnly: true}
            {{- end }}
            {{- if $part.certSecret }}
            - {name: cert, mountPath: /etc/secondpass/cert, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $fullName }}}
        {{- if $console }}
        - {name: index, emptyDir: {}}
        {{- end }}
        {{- with $.Values.kafka.caSecret }}
        - name: ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with $part.certSecret }}
        - name: cert
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- if or $console $disk }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  {{- if $console }}
  ports:
    - {name: http, port: 80, targetPort: http}
  {{- else }}
  # A StatefulSet must name a headless Service. No traffic goes through it.
  clusterIP: None
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "party.metadata" . | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ .Values.lanes }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "party.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "party.selector" . | nindent 8 }}
      annotations:
        # New settings restart the pods. A new cluster.toml does not, since a party reads it again by itself.
        checksum/settings: {{ include "party.settings" . | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: party
          image: {{ quote .Values.image }}
          env:
            - name: MPC_RUNTIME_LANE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - {name: MPC_RUNTIME_LISTEN, value: "[::]:7100"}
            - {name: MPC_RUNTIME_METRICS, value: "0.0.0.0:9100"}
            - {name: MPC_RUNTIME_STATE, value: /state/party}
            - {name: MPC_RUNTIME_DRAIN_SECONDS, value: {{ quote .Values.drainSeconds }}}
            # Kernels are compiled for the node's processor once, and kept.
            - {name: NUMBA_CACHE_DIR, value: /state/cache/kernels}
            - {name: XDG_CACHE_HOME, value: /state/cache}
          ports:
            {{- if lt (int .Values.party) 2 }}
            - {name: grpc, containerPort: 7100}
            {{- end }}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: party, mountPath: /party, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: party
          projected:
            defaultMode: 288  # 0440
            sources:
              - secret: {name: {{ quote .Values.identitySecret }}}
              - configMap: {name: {{ .Release.Name }}}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson .Values.storage.className }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}

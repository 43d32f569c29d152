apiVersion: apps/v1
kind: Deployment
metadata:
  name: slackwater-operator
  namespace: slackwater-system
  labels: {app.kubernetes.io/name: slackwater, app.kubernetes.io/component: operator}
spec:
  # There is no leader election, so two operators must never overlap.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: slackwater, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slackwater, app.kubernetes.io/component: operator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: slackwater-operator
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 10
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: slackwater
          imagePullPolicy: IfNotPresent
          args: [operator]
          env:
            - name: POD_ID  # Kopf's name for itself; without one it looks up a user that does not exist
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID  # to find its own image, which restore pods use too
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: prometheus, mountPath: /etc/slackwater/prometheus, readOnly: true}
      volumes:
        - name: prometheus
          secret: {secretName: slackwater-prometheus, optional: true}

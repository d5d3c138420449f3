# What every pod has. The Secret `pgcrawl` holds the PGCRAWL_* settings.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or a Service's name would turn into PGCRAWL_* variables
      shareProcessNamespace: true  # so that the pod has a first process that reaps orphans
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      # The first pod of a new release migrates, and the previous release's pods keep running.
      initContainers:
        - name: migrate
          image: pgcrawl
          command: [pgcrawl, migrate]
          envFrom: [{secretRef: {name: pgcrawl}}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      containers:
        - name: pgcrawl
          image: pgcrawl
          envFrom: [{secretRef: {name: pgcrawl}}]
          env:
            - {name: PGCRAWL_HEARTBEAT_FILE, value: /tmp/heartbeat}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}

image:
  # Build deploy/Dockerfile, and push it to a registry of your own.
  repository: secondpass
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# The policy's text: --set-file policy=policy.yaml. A change rolls the workers.
policy: ""
# Files to put beside it, such as its guidance_file: --set-file 'policyFiles.guidance\.md=guidance.md'.
policyFiles: {}

# Where the services are that the policy's look-ups ask: {ledger: "https://ledger.internal/api"}.
# Their tokens go in gate.secret, as SECONDPASS_SERVICE_LEDGER_TOKEN.
services: {}

kafka:
  brokers: ""
  prefix: secondpass
  # A Secret whose ca.crt is the brokers' authority. Naming one turns TLS on.
  caSecret: ""

# Variables for every pod, such as SECONDPASS_SASL. Give the model's timeout here: the gate keeps the deadlines.
env: {}

# Each part takes:
#   env         its own variables, none of them secret
#   secret      a Secret whose keys become variables: SECONDPASS_SASL_PASSWORD, SECONDPASS_CRITIC_KEY, ...
#   certSecret  a kubernetes.io/tls Secret, to sign in to Kafka with
#   serviceAccount  one of yours, for a cloud identity such as an IAM role for Amazon MSK
# The gate and the critic also take:
#   workers     processes in each pod. The resources are the pod's, so raise them with it: a worker can fill a core.
gate:
  # Workers beyond the number of partitions stand by.
  replicas: 2
  workers: 1
  # Seals each subject's data in the audit, so that `secondpass erase` can make it unreadable. It stays on for good.
  erasable: false
  # Each pod's volume for --state-dir. It is a cache, so it needs no backup. It must hold every partition that the pod
  # may take over. With an empty size, the gate is a Deployment and keeps its state in memory.
  disk:
    size: 10Gi
    # The cluster's default, if empty. Choose a block device, not a network file system.
    storageClass: ""
  env: {}
  secret: ""
  certSecret: ""
  serviceAccount: ""
  # No CPU limit: a throttled worker misses heartbeats, and loses its partitions.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

critic:
  replicas: 2
  workers: 1
  env: {}
  secret: ""
  certSecret: ""
  serviceAccount: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

console:
  replicas: 0
  # The address that people open. Point your ingress at the Service <release>-console.
  url: ""
  # The access file's text: --set-file console.access=access.yaml.
  access: ""
  env: {}
  # Must hold SECONDPASS_CONSOLE_SECRET, so that every replica knows every session.
  secret: ""
  certSecret: ""
  serviceAccount: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Longer than the model's timeout, so that a critic can finish the reviews that it has begun.
terminationGracePeriodSeconds: 45
podAnnotations: {}
nodeSelector: {}
tolerations: []

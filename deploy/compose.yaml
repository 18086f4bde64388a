# One machine, to try it out: one broker with no sign-in, which only these containers and this host can reach.
#   docker compose -f deploy/compose.yaml up --build
name: secondpass

x-secondpass: &secondpass
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 1g
  restart: unless-stopped
  stop_grace_period: 30s

x-worker: &worker
  <<: *secondpass
  volumes:
    - &policy "${SECONDPASS_POLICY:-../examples/refunds/policy.yaml}:/etc/secondpass/policy.yaml:ro"
  # For SECONDPASS_CRITIC_URL, SECONDPASS_CRITIC_KEY, SECONDPASS_AUDIT_KEY, the services' tokens and the like.
  env_file: [{path: secondpass.env, required: false}]
  environment: &variables
    SECONDPASS_BROKER: kafka:19092
    SECONDPASS_POLICY: /etc/secondpass/policy.yaml
    SECONDPASS_MONITOR: 0.0.0.0:9464
    # The services that the policy's look-ups ask, as in ledger=http://host.docker.internal:8000
    SECONDPASS_SERVICE: ${SECONDPASS_SERVICE:-}
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 5s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      start_period: 60s

  gate:
    <<: *worker
    command: [run, --role, gate]
    environment:
      <<: *variables
      SECONDPASS_WORKERS: ${SECONDPASS_WORKERS:-1}
      SECONDPASS_STATE_DIR: /var/lib/secondpass/state
    volumes: [*policy, "state:/var/lib/secondpass"]

  critic:
    <<: *worker
    command: [run, --role, critic]

  # With --profile console, once deploy/access.yaml says who may sign in.
  console:
    <<: *secondpass
    profiles: [console]
    command: [console]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./access.yaml:/etc/secondpass/access.yaml:ro"]
    tmpfs: ["/var/cache/secondpass:mode=1777"]
    environment:
      SECONDPASS_BROKER: kafka:19092
      SECONDPASS_CONSOLE_HOST: 0.0.0.0
      SECONDPASS_CONSOLE_PORT: 8080
      SECONDPASS_CONSOLE_URL: http://127.0.0.1:8080
      SECONDPASS_CONSOLE_ACCESS: /etc/secondpass/access.yaml
      SECONDPASS_INDEX_DIR: /var/cache/secondpass/index
    depends_on:
      gate: {condition: service_healthy}

volumes:
  kafka:
  state:

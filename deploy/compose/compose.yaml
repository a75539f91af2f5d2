# A whole pipeline on one machine: OTLP on localhost:4317 and 4318, the sampler's
# status page on localhost:8888, and Jaeger on localhost:16686.
name: tailrace

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    volumes: ["./collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      topic: {condition: service_completed_successfully}

  kafka:
    image: &kafka apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 30s
      timeout: 20s
      start_period: 1m

  topic:
    image: *kafka
    command: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic otlp_spans --partitions 6
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:8-alpine

  sampler:
    build: ../..
    volumes:
      - ./sampler.yaml:/etc/tailrace/sampler.yaml:ro
      - ../helm/files/rules.yaml:/etc/tailrace/rules.yaml:ro
    ports: ["127.0.0.1:8888:8888"]
    mem_limit: 512m
    read_only: true
    tmpfs: [/tmp] # for the tools
    stop_grace_period: 15s
    depends_on:
      topic: {condition: service_completed_successfully}
      redis: {condition: service_started}
      jaeger: {condition: service_started}

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

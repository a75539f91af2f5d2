kafka:
  brokers: [kafka:9092]
redis:
  url: redis://redis:6379
rules_file: rules.yaml
backends:
  - name: jaeger
    endpoint: jaeger:4317
    tls: {insecure: true}

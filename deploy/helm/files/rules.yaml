# Starter rules: every failure, every slow trace, and a baseline of the rest.
decision_wait: 30s
policies:
  - name: errors
    type: status_code
    status_code: {status_codes: [ERROR]}
  - name: slow
    type: latency
    latency: {threshold_ms: 2000}
  - name: baseline
    type: probabilistic
    probabilistic: {sampling_percentage: 1}

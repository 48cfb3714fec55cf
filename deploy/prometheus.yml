# Prometheus's settings for two `gpuform serve` that were set up with serve.env. Both are in one job,
# so the rules raise each alert once. Give the two no labels that differ.
rule_files: [gpuform-alerts.yml]
scrape_configs:
  - job_name: gpuform
    scheme: https
    authorization: {credentials_file: gpuform-token}
    static_configs:
      - targets: ["ops1.example.com:7448", "ops2.example.com:7448"]

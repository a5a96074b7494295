scrape_configs:
  - job_name: rankline
    scrape_interval: 15s
    static_configs:
      - targets: ["serve:8000"]

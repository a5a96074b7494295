# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t rankline:cpu .
#   docker build -f infra/Dockerfile --target gpu -t rankline:gpu .

FROM python:3.11-slim-bookworm AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY features features
COPY models models
COPY pipeline pipeline
COPY serving serving
COPY workflows workflows
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.11-slim-bookworm AS base
# torch.compile and Triton call a compiler. KubeRay's probes call wget, and `ray up` calls rsync.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray
COPY infra/constraints.txt /opt/rankline/constraints.txt
# A Ray that Rankline starts gets these by itself. One that `ray start` starts reads them here.
ENV GX_ANALYTICS_ENABLED=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_idle_worker_killing_time_threshold_ms=60000 \
    RAY_worker_niceness=0
WORKDIR /project
EXPOSE 8000
CMD ["rankline", "--help"]

FROM base AS gpu
# On Linux, PyPI's torch brings the CUDA libraries and Triton; the host gives only the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /opt/rankline/constraints.txt /wheel/*.whl
USER 1000

FROM base AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /opt/rankline/constraints.txt --no-deps \
        --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir --constraint /opt/rankline/constraints.txt /wheel/*.whl
USER 1000

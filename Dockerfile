# docker build --target server --tag kernelledger-server .
# docker build --target agent --tag kernelledger-agent .
#
# Each base is a Debian or Ubuntu with Python 3.11 or later in its archive. The agent's has nvcc for
# kernels in CUDA C++, of the CUDA release that the torch in constraints.txt was built for.
ARG SERVER_BASE=debian:bookworm-slim
ARG AGENT_BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${AGENT_BASE} AS agent
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ git libseccomp2 python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/kledger \
    && useradd --uid 10001 --create-home kledger \
    && install -d -o kledger -g kledger /state
ENV PATH=/opt/kledger/bin:$PATH XDG_STATE_HOME=/state
# torch has a layer of its own, which a change to the code does not rebuild.
COPY constraints.txt /src/constraints.txt
RUN pip install --no-cache-dir --constraint /src/constraints.txt torch
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[agent]"
USER 10001
WORKDIR /home/kledger
VOLUME /state
# tini reaps the processes that measured code leaves behind.
ENTRYPOINT ["tini", "--", "kledger"]
CMD ["agent"]

FROM ${SERVER_BASE} AS server
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/kledger \
    && useradd --uid 10001 --create-home kledger \
    && install -d -o kledger -g kledger /data
ENV PATH=/opt/kledger/bin:$PATH XDG_STATE_HOME=/data
COPY . /src
RUN pip install --no-cache-dir /src
USER 10001
# It holds the key that signs checkpoints, and the ledger too unless KLEDGER_DB names another.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False, timeout=15).raise_for_status()"]
ENTRYPOINT ["kledger"]
CMD ["serve", "--host", "0.0.0.0"]

ARG BASE=debian:13-slim

FROM ${BASE} AS native
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY src/slackwater/native /build/
RUN mkdir /built && cd /build && compile="gcc -Os -Wall -Wextra -Werror" \
    && $compile -static -o /built/placeholder placeholder.c \
    && $compile -static -o /built/criu-hook criu_hook.c \
    && $compile -static -o /built/trial-job trial_job.c \
    && $compile -shared -fPIC -o /built/socket-options.so socket_options.c \
    && sh guard/build.sh /built/guard.so

FROM ${BASE} AS dependencies
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates criu openssl python3 python3-venv \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
COPY requirements/runtime.txt /opt/slackwater/requirements.txt
RUN python3 -m venv /opt/slackwater \
    && /opt/slackwater/bin/pip install --no-cache-dir --require-hashes -r /opt/slackwater/requirements.txt
ENV PATH=/opt/slackwater/bin:${PATH} PYTHONUNBUFFERED=1

# The project is installed apart from its dependencies, so that a source change makes one small layer.
FROM dependencies AS project
COPY requirements/build.txt /build/
RUN pip install --no-cache-dir --require-hashes -r /build/build.txt
COPY pyproject.toml README.md LICENSE /build/
COPY src /build/src
RUN pip install --no-cache-dir --no-deps --no-build-isolation --no-index --root /staged /build

FROM dependencies
COPY --from=native /built /usr/local/libexec/slackwater
COPY --from=project /staged/opt/slackwater /opt/slackwater
USER 65532:65532
ENTRYPOINT ["slackwater"]

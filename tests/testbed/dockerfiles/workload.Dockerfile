ARG BASE=debian:13-slim
FROM ${BASE}
COPY requirements/workload.txt /tmp/workload.txt
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 python3-pip-whl \
    && python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install \
        --break-system-packages --no-cache-dir --require-hashes -r /tmp/workload.txt \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /tmp/workload.txt
ENV PYTHONUNBUFFERED=1
CMD ["sh"]

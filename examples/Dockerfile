# From the root of a clone: docker build -f examples/Dockerfile -t vllm-warmstart:0.1.0 .
# Any base with Python 3.10 or later and uv will do.
ARG BASE=vllm/vllm-openai:v0.32.0
FROM $BASE

# In an environment of its own, so that none of vLLM's packages changes.
COPY pyproject.toml README.md LICENSE /opt/warmstart-source/
COPY src /opt/warmstart-source/src
RUN uv venv /opt/warmstart \
    && uv pip install --python /opt/warmstart --compile-bytecode --no-cache /opt/warmstart-source \
    && ln -s /opt/warmstart/bin/warmstart /usr/local/bin/

ENV HOME=/tmp USER=server
USER 2000:0
ENTRYPOINT ["warmstart", "run", "--", "vllm", "serve"]

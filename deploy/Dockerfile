# From the project's root:  docker build -f deploy/Dockerfile -t secondpass .
FROM python:3.11-slim AS build
ARG EXTRAS=oidc,otel
WORKDIR /empty
WORKDIR /src
COPY pyproject.toml constraints.txt README* LICENSE* ./
COPY api api
COPY compat compat
COPY schemas schemas
COPY agents agents
COPY streams streams
COPY ops ops
RUN python -m venv /opt/secondpass
RUN /opt/secondpass/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/secondpass /opt/secondpass
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=10001:10001 /empty /var/lib/secondpass
ENV PATH=/opt/secondpass/bin:$PATH PYTHONUNBUFFERED=1
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["secondpass"]
CMD ["--help"]

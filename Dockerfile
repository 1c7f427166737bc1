ARG NODE_VERSION=26

FROM node:${NODE_VERSION}-slim AS build
WORKDIR /build
COPY package.json package-lock.json tsconfig.json ./
RUN npm ci --ignore-scripts
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts
RUN mkdir bin && ln -s ../dist/cli/main.js bin/pd-proxy

FROM node:${NODE_VERSION}-slim
WORKDIR /app
COPY --from=build /build/package.json ./
COPY --from=build /build/node_modules node_modules
COPY --from=build /build/dist dist
COPY --from=build /build/bin bin
ENV PATH=/app/bin:$PATH
ENV PD_PROXY_HOST=0.0.0.0
# Tells the health check where the proxy listens. /dev/shm stays writable under --read-only.
ENV LISTEN_URL_FILE=/dev/shm/pd-proxy.url
# The image's `node` user, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["node", "dist/cli/health-check.js"]
ENTRYPOINT ["node", "dist/cli/main.js"]

// Ways for a simulated engine to go wrong on one request.

export const replyWith = (status, body, headers = {}) => ({
  respond(response) {
    response.writeHead(status, { "content-type": "application/json", ...headers });
    response.end(typeof body === "string" ? body : JSON.stringify(body));
  },
});

export const streamOf = (text) => replyWith(200, text, { "content-type": "text/event-stream" });
export const reset = { respond: (response) => response.destroy() };
export const silence = { respond() {} };

export const withParams = (changes) => ({
  editReply: (reply) => ({
    ...reply,
    kv_transfer_params: changes && { ...reply.kv_transfer_params, ...changes },
  }),
});

/** Misbehaves on the first generation only. */
export function once(injected) {
  const left = [injected];
  return () => left.pop();
}

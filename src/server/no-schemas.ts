// Turns off fastify's JSON Schema support.

const refuse = () => () => {
  throw new Error("Routes check their input with zod or the body index, and take no JSON Schema.");
};

/** Spares fastify from loading its schema compilers, which cost start-up time and memory. */
export const schemaController = { compilersFactory: { buildValidator: refuse, buildSerializer: refuse } };

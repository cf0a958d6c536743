// Calls to the lab's API. See docs/lab-api.md.

const ROOT = "/api/v1";

export class Refusal extends Error {
  /** @param {number} status 0 if no answer came @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Gives the route's result or throws a Refusal. A login that has ended leads to the sign-in form, and back here.
 * @param {string} method
 * @param {string} path
 * @param {Record<string, unknown>} [parameters] those that are undefined are left out
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(method, path, parameters = {}, signal) {
  const hasBody = method === "POST" || method === "PATCH";
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(hasBody ? {} : parameters)) {
    if (value !== undefined) query.set(name, String(value));
  }
  const response = await fetch(`${ROOT}${path}?${query}`.replace(/\?$/, ""), {
    method,
    signal,
    headers: { "X-Requested-With": "dlrun", ...(hasBody && { "Content-Type": "application/json" }) },
    body: hasBody ? JSON.stringify(parameters) : undefined,
  }).catch(() => undefined);
  const result = await response?.json().catch(() => undefined);
  signal?.throwIfAborted();
  if (response?.ok && result) return result;
  if (response?.status === 401) {
    location.replace(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
  }
  throw result?.error
    ? new Refusal(result.error.status, result.error.message)
    : new Refusal(0, "the server does not answer");
}

/** @param {string} owner such as /trials/7 @param {string} path */
export const fileAddress = (owner, path) =>
  `${ROOT}${owner}/files/${path.split("/").map(encodeURIComponent).join("/")}`;

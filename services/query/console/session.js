// Who is signed in. The token is kept for this tab only.

import { Api, ApiError } from "./api.js";

const TOKEN_KEY = "penstock.token";

export function savedToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
}

function unlessForbidden(request) {
  return request.catch((error) => {
    if (error.status !== 403) throw error;
    return null;
  });
}

/** Learns what a token may see by asking, and saves it if it can read. */
export async function openSession(token) {
  if (!/^[!-~]+$/.test(token)) throw new ApiError(401, "a token has only printable ASCII, with no spaces");
  const session = { token, ...(await rightsOf(new Api(token))) };
  sessionStorage.setItem(TOKEN_KEY, token);
  return session;
}

async function rightsOf(api) {
  const all = await unlessForbidden(api.get("namespaces"));
  if (all) return { isAdmin: true, namespaces: all.namespaces.map(({ name }) => name).sort() };
  const [{ devices }, status] = await Promise.all([
    api.get("devices", { limit: 1 }),
    unlessForbidden(api.get("status")),
  ]);
  // Of the tokens that can read, only one that is bound to a device is refused the status.
  return status ? { namespace: status.namespace } : { isBound: true, device: devices[0]?.device };
}

// Calls the HTTP API. The token travels only in the Authorization header.

const ANSWER_MS_MAX = 30_000;
/** Three of the server's keep-alives. */
const STREAM_SILENCE_MS_MAX = 15_000;
/** The Date header has whole seconds, so a smaller difference between the clocks means nothing. */
const SKEW_MS_MIN = 5_000;

export const keepsLargeIntegers = "rawJSON" in JSON;

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** An integer that a float would round becomes raw JSON, which `JSON.stringify` prints digit for digit. */
export function parseExactly(text) {
  const mayBeRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) =>
    keepsLargeIntegers && mayBeRounded(value) ? JSON.rawJSON(context.source) : value,
  );
}

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

let skewMs = 0;

/** By the server's clock, which stamps arrivals. */
export function now() {
  return Date.now() + skewMs;
}

export class Api {
  #token;
  #namespace;
  #onUnauthorized;

  constructor(token, namespace = null, onUnauthorized = () => {}) {
    this.#token = token;
    this.#namespace = namespace;
    this.#onUnauthorized = onUnauthorized;
  }

  /** The reply's object, with `behind` set to the seconds of writes that it may lack. */
  async get(route, params = {}, signal = null) {
    const deadline = AbortSignal.timeout(ANSWER_MS_MAX);
    const response = await this.#fetch(
      route,
      params,
      signal ? AbortSignal.any([signal, deadline]) : deadline,
    );
    return { ...parseExactly(await response.text()), behind: response.headers.get("Penstock-Behind") };
  }

  /**
   * Yields the server-sent events of each chunk, as `{ type, data }`. The first yield means that it has
   * subscribed. `EventSource` cannot send a header.
   */
  async *stream(params, signal) {
    const hangUp = new AbortController();
    const watchSilence = () => setTimeout(() => hangUp.abort(), STREAM_SILENCE_MS_MAX);
    let timer = watchSilence();
    try {
      const response = await this.#fetch("stream", params, AbortSignal.any([signal, hangUp.signal]));
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unread = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        clearTimeout(timer);
        const blocks = (unread + chunk.value).split("\n\n");
        unread = blocks.pop();
        const messages = blocks.map((block) => /^(?:event: (\w+)\n)?data: (.*)$/s.exec(block));
        yield messages.filter(Boolean).map(([, type, data]) => ({ type, data }));
        timer = watchSilence();
      }
    } finally {
      clearTimeout(timer);
      hangUp.abort();
    }
  }

  async #fetch(route, params, signal) {
    const url = `v1/${route}${queryString({ ...params, namespace: this.#namespace })}`;
    const headers = { Authorization: `Bearer ${this.#token}` };
    const response = await fetch(url, { headers, signal, cache: "no-store" }).catch((error) => {
      const isLate = error.name === "TimeoutError";
      throw new ApiError(0, isLate ? "the server did not answer in time" : "the server cannot be reached");
    });
    const skew = Date.parse(response.headers.get("Date")) - Date.now();
    skewMs = Math.abs(skew) > SKEW_MS_MIN ? skew : 0;
    if (response.ok) return response;
    // A proxy's error page is not JSON.
    const { message } = await response.json().catch(() => ({}));
    const error = new ApiError(response.status, message ?? `the server answered ${response.status}`);
    if (response.status === 401) this.#onUnauthorized(error);
    throw error;
  }
}

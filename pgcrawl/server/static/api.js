// The key stays in this tab, and travels only as a header, so no other site can make the browser send it.
const STORED = "pgcrawl-key";
const PATIENCE_MS = 65000;

export const hasKey = () => sessionStorage.getItem(STORED) !== null;
export const setKey = (key) => sessionStorage.setItem(STORED, key);

async function call(path, options, read = (response) => response.json()) {
  const headers = { ...options.headers, ...(hasKey() && { Authorization: `Bearer ${sessionStorage.getItem(STORED)}` }) };
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, cache: "no-store" });
    body = await (response.ok ? read(response) : response.json());
  } catch {
    throw new Error("the server does not answer");
  }
  if (response.status === 401) dispatchEvent(new Event("keyneeded"));
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

export const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
export const get = (path, query = {}, read) => call(`${path}?${queryOf(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) }, read);
export const post = (path, body) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// Every request that the page makes.

/** @import { Binding, Client, Exchange, Group, NewMessage, Overview, Page, Partition, Place, Problem, Queue, Reading, Rights, Session, Settings, Stored, Topic, Tree, User } from "./shapes.js" */
/** @typedef {Record<string, string | number | boolean | undefined>} Query */

/** A little longer than the broker takes to give up. */
const PATIENCE_MS = 15_000;
const CONSOLE = "/console/api";
const SESSION = "/console/session";
const LOGIN = "/console/login";

/** The broker answered, with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The broker did not answer. */
export class Silence extends Error {
  constructor() {
    super("The broker does not answer");
  }
}

/**
 * Refuses a name that the page could never use.
 * @param {string} name
 */
export function segment(name) {
  // A browser resolves these, however they are encoded: deleting the group ".." would delete its topic.
  if (["", ".", ".."].includes(name))
    throw new Refusal(400, `A browser cannot put the name "${name}" in a URL`);
  return encodeURIComponent(name);
}

/**
 * @param {string} path
 * @param {Query} query
 */
function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const pairs = given.map(([key, value]) => `${key}=${encodeURIComponent(String(value))}`);
  return pairs.length ? `${path}?${pairs.join("&")}` : path;
}

/** @returns {never} */
function silence() {
  throw new Silence();
}

/** @type {() => Promise<unknown>} */
let unauthorized = () => Promise.resolve();

/** @param {() => Promise<unknown>} react Is awaited when a request lacks a login, before it fails. */
export const onUnauthorized = (react) => void (unauthorized = react);

/**
 * @param {string} url
 * @param {RequestInit} options
 */
async function send(url, options) {
  // The header keeps the browser's own password dialog from answering a 401.
  const headers = { "X-Requested-With": "trefoil", ...options.headers };
  const response = await fetch(url, { cache: "no-store", ...options, headers }).catch(silence);
  if (response.ok) return response;
  if (response.status === 401 && url !== SESSION && url !== LOGIN) await unauthorized();
  const body = await response.json().catch(() => null);
  // That is a proxy's word, since the broker's own errors are JSON.
  if (!body?.error && [502, 503, 504].includes(response.status)) silence();
  throw new Refusal(
    response.status,
    body?.error ?? `The broker answered with status ${response.status}`,
  );
}

/** @type {(path: string, query: Query, signal?: AbortSignal) => Promise<any>} */
async function get(path, query, signal) {
  const signals = [AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])];
  const response = await send(withQuery(path, query), { signal: AbortSignal.any(signals) });
  return response.json().catch(silence);
}

/** @type {(method: string, url: string, body?: object, headers?: Record<string, string>) => Promise<Response>} */
const change = (method, url, body, headers) =>
  send(url, {
    method,
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...headers },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });

/**
 * @template T
 * @typedef {(query: Query, signal?: AbortSignal) => Promise<Page<T>>} Lister
 */

/** @type {(name: string) => Lister<any>} */
const lister = (name) => (query, signal) => get(`${CONSOLE}/${name}`, query, signal);

/** @type {() => Promise<Session>} */
export const session = () => get(SESSION, {});
/** @type {(user: string, password: string) => Promise<unknown>} */
export const logIn = (user, password) => change("POST", LOGIN, { user, password });
export const logOut = () => change("POST", "/console/logout");

/** @type {() => Promise<Overview>} */
export const overview = () => get(`${CONSOLE}/overview`, {});
/** @type {Lister<Topic>} */
export const topics = lister("topics");
/** @type {Lister<Client>} */
export const clients = lister("clients");
/** @type {Lister<User>} */
export const users = lister("users");
/** @type {Lister<Stored>} */
export const stored = lister("stored");
/** @type {Lister<Exchange>} */
export const exchanges = lister("exchanges");
/** @type {Lister<Queue>} */
export const queues = lister("queues");
/** @type {Lister<Binding>} */
export const bindings = lister("bindings");

/** @type {(signal: AbortSignal) => Promise<Problem[]>} */
export const check = (signal) => get(`${CONSOLE}/check`, {}, signal);

/** @type {(id: string, signal: AbortSignal) => Promise<Client>} */
export const client = (id, signal) => get(`${CONSOLE}/clients/${segment(id)}`, {}, signal);
/** @param {string} id */
export const kick = (id) => change("DELETE", `${CONSOLE}/clients/${segment(id)}`);

/** @param {object} edit */
export const changeUser = (edit) => change("POST", `${CONSOLE}/users`, edit);
/** @param {string} name */
export const removeUser = (name) => change("DELETE", withQuery(`${CONSOLE}/users`, { name }));

/** @type {(signal: AbortSignal) => Promise<string[]>} */
export const hosts = (signal) => get(`${CONSOLE}/hosts`, {}, signal);

/** @type {(search: string, open: string[], signal: AbortSignal) => Promise<Tree>} */
export const tree = (search, open, signal) =>
  get(`${CONSOLE}/tree`, { search, open: open.join("\n") }, signal);

/** @type {(id: string) => Promise<Rights>} */
export const rights = async (id) => get(`${CONSOLE}/rights/${segment(id)}`, {});

/** @param {string} id */
export const topicPath = (id) => `/topics/${segment(id)}`;

/** @type {(id: string, signal: AbortSignal) => Promise<{ partitions: Partition[] }>} */
export const details = (id, signal) => get(`${topicPath(id)}/details`, {}, signal);

/** @type {(id: string, signal: AbortSignal) => Promise<Group[]>} */
export const groups = (id, signal) => get(`${topicPath(id)}/groups`, {}, signal);

/** @type {(id: string, query: Query, signal: AbortSignal) => Promise<Reading>} */
export const read = (id, query, signal) => get(topicPath(id), query, signal);

/** @type {(selector: string, query: Query, lastId: string, signal: AbortSignal) => Promise<Response>} */
export const events = (selector, query, lastId, signal) =>
  send(withQuery(`${topicPath(selector)}/events`, query), {
    signal,
    headers: lastId ? { "Last-Event-ID": lastId } : {},
  });

/** @type {(url: string, message: NewMessage, idempotencyKey: string) => Promise<any>} */
async function post(url, message, idempotencyKey) {
  const response = await change("POST", url, message, { "Idempotency-Key": idempotencyKey });
  return response.json().catch(silence);
}

/** @type {(id: string, message: NewMessage, idempotencyKey: string) => Promise<Partial<Place>>} */
export const publish = (id, message, idempotencyKey) =>
  post(topicPath(id), message, idempotencyKey);

/** @type {(id: string, message: object) => Promise<unknown>} */
export const retain = (id, message) => change("PUT", `/retained/${segment(id)}`, message);
/** @param {string} id */
export const clearRetained = (id) => change("DELETE", `/retained/${segment(id)}`);

/**
 * @param {string} id
 * @param {Settings} settings
 * @returns {Promise<boolean>} Whether it is new.
 */
export async function createDurableTopic(id, settings) {
  return (await change("POST", topicPath(id), settings)).status === 201;
}

/** @type {(id: string, settings: { retention: string }) => Promise<unknown>} */
export const createMemoryTopic = (id, settings) =>
  change("PUT", `${CONSOLE}/memory-topics/${segment(id)}`, settings);

/** @type {(id: string, settings: Settings) => Promise<unknown>} */
export const alterTopic = (id, settings) => change("PATCH", topicPath(id), settings);

/** @type {(id: string, before: string) => Promise<unknown>} */
export const trimTopic = (id, before) => change("POST", `${topicPath(id)}/trim`, { before });

/**
 * Sets a key if its value is the one at this offset, or without an offset if it has none.
 * @type {(id: string, key: string, message: string, offset?: number) => Promise<unknown>}
 */
export function setKey(id, key, message, offset) {
  /** @type {Record<string, string>} */
  const condition = offset === undefined ? { "If-None-Match": "*" } : { "If-Match": `"${offset}"` };
  return change("PUT", `${topicPath(id)}/keys/${segment(key)}`, { message }, condition);
}

/** @type {(id: string, key: string) => Promise<unknown>} */
export const deleteKey = (id, key) => change("DELETE", `${topicPath(id)}/keys/${segment(key)}`);

/** @param {string} id */
export const deleteTopic = (id) => change("DELETE", topicPath(id));

/** @type {(id: string, group: string) => Promise<unknown>} */
export const deleteGroup = (id, group) =>
  change("DELETE", `${topicPath(id)}/groups/${segment(group)}`);

/** @type {(host: string, path: string) => string} */
const inHost = (host, path) => withQuery(`${CONSOLE}/${path}`, { host });

/** @type {(host: string, name: string, settings: { type: string, durable: boolean, delayed: boolean }) => Promise<unknown>} */
export const createExchange = (host, name, settings) =>
  change("PUT", inHost(host, `exchanges/${segment(name)}`), settings);

/** @type {(host: string, name: string) => Promise<unknown>} */
export const deleteExchange = (host, name) =>
  change("DELETE", inHost(host, `exchanges/${segment(name)}`));

/** @type {(host: string, exchange: string, message: NewMessage, idempotencyKey: string) => Promise<{ queues: number, delayed: boolean }>} */
export const route = (host, exchange, message, idempotencyKey) =>
  post(inHost(host, `exchanges/${segment(exchange)}/messages`), message, idempotencyKey);

/** @type {(host: string, name: string, settings: { durable: boolean }) => Promise<unknown>} */
export const createQueue = (host, name, settings) =>
  change("PUT", inHost(host, `queues/${segment(name)}`), settings);

/** @type {(host: string, name: string) => Promise<unknown>} */
export const deleteQueue = (host, name) =>
  change("DELETE", inHost(host, `queues/${segment(name)}`));

/** @type {(host: string, binding: Omit<Binding, "may">) => Promise<unknown>} */
export const bind = (host, binding) => change("POST", `${CONSOLE}/bindings`, { host, ...binding });

/** @type {(host: string, binding: Binding) => Promise<unknown>} */
export const unbind = (host, { exchange, queue, key }) =>
  change("DELETE", withQuery(`${CONSOLE}/bindings`, { host, exchange, queue, key }));

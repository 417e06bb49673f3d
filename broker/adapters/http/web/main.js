// Starts the page: the sections, the view that the address names, the login and the state of the connection.

import { reason, visible } from "./format.js";
import { follow, monitor, network } from "./monitor.js";
import { current, href } from "./route.js";
import { isLocked, logOut, onSessionChange, session, startSession } from "./session.js";
import { toast } from "./ui/dialog.js";
import { byId, h, patch } from "./ui/dom.js";
import { icon } from "./ui/icons.js";
import { badge, empty, iconButton, name } from "./ui/parts.js";
import { startShortcuts } from "./ui/shortcuts.js";
import { startTheme } from "./ui/theme.js";
import { bindingsView, exchangesView, queuesView } from "./views/amqp.js";
import { clientsView } from "./views/clients.js";
import { showLogin } from "./views/login.js";
import { metricsView } from "./views/metrics.js";
import { networkView } from "./views/network.js";
import { storageView } from "./views/storage.js";
import { topicView } from "./views/topic.js";
import { topicsView } from "./views/topics.js";
import { usersView } from "./views/users.js";
import { watchView } from "./views/watch.js";

/** @import { View } from "./route.js" */

/** @type {{ title: string, path: string, icon: import("./ui/icons.js").Icon, views: Record<string, View> }[]} */
const SECTIONS = [
  { title: "Network", path: "", icon: "network", views: { "": networkView } },
  {
    title: "Topics",
    path: "topics",
    icon: "topics",
    views: { topics: topicsView, topic: topicView, watch: watchView },
  },
  { title: "Storage", path: "storage", icon: "storage", views: { storage: storageView } },
  {
    title: "Queues",
    path: "queues",
    icon: "queues",
    views: { queues: queuesView, exchanges: exchangesView, bindings: bindingsView },
  },
  { title: "Clients", path: "clients", icon: "clients", views: { clients: clientsView } },
  { title: "Metrics", path: "metrics", icon: "metrics", views: { metrics: metricsView } },
  { title: "Users", path: "users", icon: "users", views: { users: usersView } },
];

const main = byId("view");
let shown = new AbortController();
/** @type {string | null} Whose data the page holds. */
let owner = null;
/** @type {(() => void) | null} */
let hideLogin = null;

/** @type {View} */
function unknownView(main) {
  const home = h("a", { href: href("") }, "Show the network");
  main.append(
    h(
      "div",
      { class: "card" },
      empty("search", "No such page", "The address may be mistyped.", home),
    ),
  );
}

function showView() {
  shown.abort();
  shown = new AbortController();
  main.replaceChildren();
  if (isLocked()) return void (document.title = "Log in · Trefoil");

  const { path, parameters } = current();
  const section = SECTIONS.find(({ views }) => Object.hasOwn(views, path));
  const links = SECTIONS.map((each) =>
    h(
      "a",
      { href: href(each.path), "aria-current": each === section && "page" },
      icon(each.icon),
      each.title,
    ),
  );
  patch(byId("sections"), ...links);
  (section?.views[path] ?? unknownView)(main, parameters, shown.signal);
  document.title = `${main.querySelector("h1")?.textContent ?? "No such page"} · Trefoil`;
}

function showAccount() {
  const { user, admin } = session;
  const leave = () => logOut().catch((error) => toast(`Still logged in. ${reason(error)}`));
  byId("account").hidden = user === null;
  patch(
    byId("account"),
    user !== null && name(user),
    admin && badge("admin", "info"),
    iconButton("Log out", "leave", leave),
  );
}

function showSession() {
  // A new page, so that one user never sees what was loaded or typed for another.
  if (owner !== null && !isLocked() && session.user !== owner) return location.reload();
  owner = session.user ?? owner;
  hideLogin?.();
  hideLogin = isLocked() ? showLogin(owner) : null;
  showAccount();
  showView();
}

function showConnection() {
  const { overview, error } = network;
  const own = overview?.brokers.find(({ id }) => id === overview.self);
  const [tone, state] = error
    ? ["bad", "Disconnected"]
    : overview
      ? ["good", "Connected"]
      : ["", "Connecting"];
  patch(
    byId("whoami"),
    h("strong", { class: `dot ${tone}` }, state),
    h(
      "span",
      { class: "muted" },
      visible(own?.address ?? location.host),
      overview && ` · v${overview.version}`,
    ),
  );
  document.body.classList.toggle("offline", Boolean(error));
  byId("offline").hidden = !error;
  if (error)
    patch(
      byId("offline"),
      icon("alert"),
      `${reason(error)} What you see may be out of date. Trying again…`,
    );
}

addEventListener("hashchange", () => {
  if (isLocked()) return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  showView();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
byId("skip").onclick = () => main.focus();
startTheme(byId("theme"));
startShortcuts(byId("help"), SECTIONS);
follow(showConnection);
startSession().then(() => {
  onSessionChange(showSession);
  showSession();
  monitor();
});

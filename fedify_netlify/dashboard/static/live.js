// Refreshes the page in place, so that focus, ticks, typed text and open folds all stay.
const seconds = Number(document.body.dataset.refresh);
const offline = document.getElementById("offline");

function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || shown.getAttribute(name) === value) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const idOf = (node) => node.getAttribute?.("id") ?? null;
  const wanted = new Set([...fresh.children].map(idOf));
  for (const old of [...shown.children]) if (idOf(old) && !wanted.has(idOf(old))) old.remove();
  const unused = new Set(shown.childNodes);
  const pairs = [...fresh.childNodes].map((node) => {
    const twin = [...unused].find((old) => old.nodeName === node.nodeName && idOf(old) === idOf(node));
    unused.delete(twin);
    return [twin, node];
  });
  unused.forEach((old) => old.remove());
  let place = shown.firstChild;
  for (const [twin, node] of pairs) {
    if (twin) patch(twin, node);
    // Moving an element takes the focus from it, so it is the text around it that moves.
    while (twin?.nodeType === Node.ELEMENT_NODE && place?.nodeType === Node.TEXT_NODE) place = place.nextSibling;
    if (twin === place) place = place.nextSibling;
    else shown.insertBefore(twin ?? node, place);
  }
}

async function refresh() {
  try {
    if (document.hidden) return;
    const answer = await fetch(location.href, { headers: { "x-refresh": "1" } });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) patch(part, page.getElementById(part.id));
    document.title = page.title;
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  } finally {
    setTimeout(refresh, seconds * 1000);
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of target.closest("section").querySelectorAll("[name=id]")) box.checked = target.checked;
});

// The browser's own way back keeps what was typed into the form.
document.addEventListener("click", (event) => {
  if (!event.target.matches("[data-back]") || !document.referrer) return;
  event.preventDefault();
  history.back();
});

const address = new URL(location);
address.searchParams.delete("notice");
if (seconds) {
  history.replaceState(null, "", address);
  setTimeout(refresh, seconds * 1000);
}

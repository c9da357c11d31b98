// Refreshes the page in place, so that focus, ticks, typed text and open folds all stay.
const seconds = Number(document.body.dataset.refresh);
const offline = document.getElementById("offline");

// What ties an element to its twin, so that nothing typed or chosen moves to a neighbour.
function idOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  const own = node.nodeName === "OPTION" ? "value" : "name";
  return node.getAttribute("id") ?? node.getAttribute("data-key") ?? node.getAttribute(own);
}

let isEdited = false;
document.addEventListener("input", ({ target }) => (isEdited ||= Boolean(target.closest("#content"))));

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
    // A form outlasts a syntax error or an outage, whose page does not have it.
    const isKept = isEdited && page.querySelector("[data-stalled]");
    for (const part of document.querySelectorAll("[data-live]")) {
      if (!(isKept && part.id === "content")) patch(part, page.getElementById(part.id));
    }
    if (!isKept) document.title = page.title;
    offline.hidden = !isKept || Boolean(page.getElementById("problem"));
  } catch {
    offline.hidden = false;
  } finally {
    setTimeout(refresh, seconds * 1000);
  }
}

// A cause stands for all its dead letters, so it is ticked only while each of them is.
document.addEventListener("change", ({ target }) => {
  const boxes = (name) => target.closest("section")?.querySelectorAll(`[type=checkbox][name=${name}]`) ?? [];
  if (target.name === "cause") for (const box of boxes("id")) box.checked = target.checked;
  if (target.name === "id" && !target.checked) for (const box of boxes("cause")) box.checked = false;
});

// The result takes the plan's place in the history, so Back leads to where the change began.
document.addEventListener("submit", async (event) => {
  if (!event.target.matches("[data-confirm]")) return;
  event.preventDefault();
  const button = event.target.querySelector("button");
  button.disabled = true;
  try {
    location.replace((await fetch(location.href, { method: "POST" })).url);
  } catch {
    offline.hidden = button.disabled = false;
  }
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

// Shows a post's likes, boosts and thread: <script src="/ap/comments.js" defer></script>
// Its options are data-post="SLUG", by default from the page's path, and data-target="#id".
(async (script) => {
  const STYLE = `
    :where(.fediverse-comments) { overflow-wrap: anywhere; }
    :where(.fediverse-comments ol.thread) { list-style: none; padding: 0; }
    :where(.fediverse-comments .thread .thread) { padding-inline-start: .75rem; border-inline-start: 2px solid #8886; }
    :where(.fediverse-comments article) { margin-block: 1rem; }
    :where(.fediverse-comments header) { display: flex; flex-wrap: wrap; gap: .5rem; align-items: center; }
    :where(.fediverse-comments img) { max-width: 100%; }
    :where(.fediverse-comments pre) { white-space: pre-wrap; }
    :where(.fediverse-comments header img) { width: 2rem; height: 2rem; border-radius: 50%; }`;
  // Deeper answers stay at this indent, or a phone would have no room for their text.
  const DEEPEST = 4;

  const add = (parent, tag, members) =>
    parent.appendChild(Object.assign(document.createElement(tag), members));
  const picture = (src, alt) =>
    Object.assign(document.createElement("img"), { referrerPolicy: "no-referrer", alt, src });
  const counted = (number, one, many) => `${number} ${number === 1 ? one : many}`;

  const path = location.pathname.replace(/^\/+(posts\/)?|\/+$/g, "");
  const slug = script.dataset.post?.split("/").map(encodeURIComponent).join("/") ?? path;
  const response = await fetch(new URL(`reactions/${slug}`, script.src));
  if (!response.ok) return;
  const { reactions } = await response.json();
  const of = (kind) => reactions.filter((reaction) => reaction.kind === kind);

  const section = Object.assign(document.createElement("section"), { className: "fediverse-comments" });
  add(section, "style", { textContent: STYLE });
  add(section, "h2", {
    textContent: [
      counted(of("reply").length, "reply", "replies"),
      counted(of("like").length, "like", "likes"),
      counted(of("boost").length, "boost", "boosts"),
    ].join(" · "),
  });
  const button = add(section, "button", { type: "button", textContent: "Load pictures from other servers" });
  const top = { list: add(section, "ol", { className: "thread" }), depth: 0 };
  const places = new Map();
  const loaders = [];

  // Oldest first, so a parent has its place before its answers.
  for (const reply of of("reply")) {
    const { list, depth } = places.get(reply.inReplyTo) ?? top;
    const item = add(list, "li");
    const article = add(item, "article", { className: reply.own ? "own" : "" });
    const header = add(article, "header");
    add(add(header, "strong"), "bdi", { textContent: reply.name ?? "" });
    add(header, "bdi", { textContent: reply.handle ?? reply.actor });
    const link = add(header, "a", { href: reply.url, rel: "nofollow noopener noreferrer ugc" });
    add(link, "time", { dateTime: reply.published, textContent: new Date(reply.published).toLocaleDateString() });
    // Only this member is HTML. The site sanitised it, and it loads nothing.
    const content = add(article, "div", { innerHTML: reply.content, dir: "auto" });
    if (reply.avatar) loaders.push(() => header.prepend(picture(reply.avatar, "")));
    for (const file of content.querySelectorAll("a.picture")) {
      loaders.push(() => file.replaceChildren(picture(file.href, file.textContent)));
    }
    const answers = depth < DEEPEST ? add(item, "ol", { className: "thread" }) : list;
    places.set(reply.id, { list: answers, depth: depth + 1 });
  }
  for (const list of section.querySelectorAll(".thread:empty")) list.remove();

  button.hidden = loaders.length === 0;
  button.onclick = () => {
    for (const load of loaders.splice(0)) load();
    // It stays, so that the keyboard keeps its place.
    button.textContent = "Pictures are loaded";
    button.ariaDisabled = "true";
  };
  const target = script.dataset.target && document.querySelector(script.dataset.target);
  if (target) target.append(section);
  else if (document.body.contains(script)) script.after(section);
  else document.body.append(section);
})(document.currentScript);

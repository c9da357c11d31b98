// Runs the script of a post's page, and prints the elements that it adds.
const page = process.argv[2], html = await (await fetch(page)).text(), added = [];
class Element {
  appendChild(child) {
    added.push(child);
    return child;
  }
}
const dataset = { source: new URL(html.match(/data-source="(.*?)"/)[1], page).href };
globalThis.document = {
  querySelector: () => Object.assign(new Element(), { dataset }),
  createElement: () => new Element(),
};
await import(`data:text/javascript,${encodeURIComponent(html.match(/<script type="module">(.*?)<\/script>/s)[1])}`);
console.log(JSON.stringify(added));

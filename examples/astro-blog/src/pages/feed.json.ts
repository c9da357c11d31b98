// A JSON Feed. Atom or RSS would do as well.
import { getCollection } from "astro:content";

export async function GET() {
  const posts = await getCollection("posts");
  return Response.json({
    version: "https://jsonfeed.org/version/1.1",
    title: "A federated blog",
    items: posts.map(({ id, data, rendered }) => ({
      id,
      url: new URL(`/posts/${id}/`, import.meta.env.SITE ?? "http://localhost").href,
      title: data.title,
      date_published: data.published,
      content_html: rendered?.html ?? "",
    })),
  });
}

// Stored Markdown as elements of a few harmless kinds. HTML in it stays text, and an image is only named.
import { Component, h } from "./ui.js";
import MarkdownIt from "./vendor/markdown-it-15.2.2/markdown-it.esm.min.mjs";

const parser = new MarkdownIt({ html: false });
const TAGS = new Set("p h1 h2 h3 h4 h5 h6 blockquote ul ol li table thead tbody tr th td em strong s".split(" "));
const DEEPEST = 100;

function container(token, children, linkTo) {
  const href = token.tag === "a" && token.attrGet("href");
  if (/^https?:\/\//i.test(href)) return h("a", { href: linkTo(href), title: href }, children);
  if (token.hidden || !TAGS.has(token.tag)) return children;
  return h(token.tag, token.tag === "ol" ? { start: Number(token.attrGet("start") ?? 1) } : null, children);
}

function leaf({ type, content, children }, linkTo) {
  if (type === "inline") return elements(children, linkTo);
  if (type === "fence" || type === "code_block") return h("pre", null, content);
  if (type === "code_inline") return h("code", null, content);
  if (type === "image") return h("span", { class: "image" }, content ? `Image: ${content}` : "Image");
  if (type === "hr" || type === "hardbreak") return h(type === "hr" ? "hr" : "br");
  return type === "softbreak" ? " " : content;
}

function elements(tokens, linkTo) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) open.push({ token, children: open.length > DEEPEST ? open.at(-1).children : [] });
    else if (token.nesting === 0) open.at(-1).children.push(leaf(token, linkTo));
    else {
      const closed = open.pop();
      if (open.length <= DEEPEST) open.at(-1).children.push(container(closed.token, closed.children, linkTo));
    }
  }
  return open[0].children;
}

export class Markdown extends Component {
  shouldComponentUpdate({ text }) {
    return text !== this.props.text;
  }

  render({ text, linkTo }) {
    return h("article", { class: "markdown", dir: "auto" }, elements(parser.parse(text, {}), linkTo));
  }
}

// What actions need to know of a page, and do in it.
const AsyncFunction = (async () => {}).constructor, evaluate = window.eval, toJson = JSON.stringify;
const SET_WHOLE = ["color", "date", "datetime-local", "month", "range", "time", "week"];
const NOT_FOR_TEXT = ["button", "checkbox", "file", "hidden", "image", "radio", "reset", "submit"];
let isLeaving = false, staysInTab = false, remembered = [];

window.navigation?.addEventListener("navigate", ({ destination }) => {
  isLeaving ||= !destination.sameDocument && destination.url.startsWith("http");
});

// Since it was last asked.
function hasTriedToLeave() {
  const had = isLeaving;
  isLeaving = false;
  return had;
}

// What would open in another tab opens in this one. A window that a script opens on another site is an advertisement.
function stayInTab() {
  if (staysInTab) return;
  staysInTab = true;
  const retarget = (element, name = "target") => {
    const target = element?.getAttribute(name) ?? (name === "target" && document.querySelector("base[target]")?.target);
    const isFrame = [...document.querySelectorAll("iframe, frame")].some((one) => one.name === target);
    if (element && target && !target.match(/^_(self|top|parent)$/i) && !isFrame) element.setAttribute(name, "_self");
  };
  addEventListener("click", (event) => {
    const link = event.composedPath().find((one) => one.matches?.("a, area"));
    retarget(link);
    if (link?.protocol?.startsWith("http")) link.removeAttribute("download");  // the worker fetches the file instead
  }, true);
  addEventListener("submit", ({ target, submitter }) => { retarget(target); retarget(submitter, "formtarget"); }, true);
  const submit = HTMLFormElement.prototype.submit;
  HTMLFormElement.prototype.submit = function () { retarget(this); submit.call(this); };
  window.open = (url) => {
    if (url && resolved(url, document.baseURI).startsWith(location.origin + "/")) location.assign(url);
    return null;
  };
}

function isShown(element) {
  const { width, height } = element.getBoundingClientRect();
  return width > 0 && height > 0 && getComputedStyle(element).visibility === "visible";
}

const isDisabled = (element) => element.matches(":disabled") || !!element.closest("[aria-disabled=true]");

// Its place, or why there is none.
function firstUsable(elements) {
  const place = elements.findIndex((one) => isShown(one) && !isDisabled(one));
  return place >= 0 ? place : elements.some(isShown) ? "disabled" : elements.length ? "hidden" : "none";
}

const remember = (elements) => (remembered = elements).length;

function placeOf(elements, number) {
  const one = remembered[number];
  return one && isShown(one) && !isDisabled(one) ? elements.indexOf(one) : -1;
}

// Whether text goes into it key by key, as a whole or as a choice; or null.
function fieldKind(element) {
  const one = element?.control ?? element;
  if (one?.localName === "select") return "select";
  if (one?.localName === "input" && !one.readOnly) {
    return SET_WHOLE.includes(one.type) ? "whole" : NOT_FOR_TEXT.includes(one.type) ? null : "keys";
  }
  return (one?.localName === "textarea" && !one.readOnly) || one?.isContentEditable ? "keys" : null;
}

// What has the focus in a frame or a closed shadow root cannot be seen from here.
function focused() {
  let one = document.activeElement;
  while (one?.shadowRoot?.activeElement) one = one.shadowRoot.activeElement;
  return one?.localName.match(/^i?frame$|-/) ? "keys" : fieldKind(one);
}

const optionFor = (element, text) =>
  [...(element.control ?? element).options].findIndex((one) => !one.disabled && [one.label, one.value].includes(text));

// A script is statements, of which the last gives the value, or else an expression or a function's body.
function compiled(script) {
  try { evaluate("throw 0;\n" + script); } catch (thrown) { if (thrown === 0) return () => evaluate(script); }
  try { return AsyncFunction(`return (${script.replace(/[\s;]+$/, "")}\n)`); } catch { return AsyncFunction(script); }
}

function plain(_, value) {
  if (typeof value === "bigint") return String(value);
  return typeof value === "string" ? value.toWellFormed() : value;
}

// The type of its value and that value as JSON, which is null if it is too long. Or "error" and what it threw.
async function run(script, most) {
  try {
    let value = compiled(script)();
    if (typeof value === "function") value = value();
    value = await value;
    if (typeof value === "function") value = await value();
    const text = toJson(value, plain) ?? "null";
    return [typeof value, text.length > most ? null : text];
  } catch (error) {
    return ["error", String(error).slice(0, most)];
  }
}

Object.defineProperty(window, "__pgcrawl", {
  value: Object.freeze({
    loaded, rest, startScroll, scrollBack, scrollStep, scrollOnly, scrollUp, height, html,
    hasTriedToLeave, stayInTab, firstUsable, remember, placeOf, fieldKind, focused, optionFor, run,
  }),
});

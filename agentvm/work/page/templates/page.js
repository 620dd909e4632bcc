// Shows one run at a time, and adds the keys and the copy buttons. Without it, the page shows every run in turn.
"use strict";

const root = document.documentElement;
const SECTION_KEYS = { 1: "summary", 2: "timeline", 3: "tests", 4: "diff", 5: "record" };
root.classList.add("scripted");

const runs = () => [...document.querySelectorAll("article")];
const currentRun = () => document.querySelector("article.current");

function showAddressedRun() {
  const target = document.getElementById(location.hash.slice(1));
  const addressed = target?.closest("article");
  const run = addressed ?? currentRun() ?? runs()[0];
  if (!run) return;
  root.classList.toggle("reading", Boolean(addressed));
  for (const each of runs()) each.classList.toggle("current", each === run);
  for (const link of document.querySelectorAll("#list li a, .night a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#${run.id}`);
  }
  const entry = document.querySelector("#list [aria-current=true]");
  if (!addressed) {
    if (target) entry.focus();
    return;
  }
  const list = document.getElementById("list");
  list.scrollTop = entry.offsetTop - (list.clientHeight - entry.offsetHeight) / 2;
  target.focus({ preventScroll: true });
  if (target === run) scrollTo(0, 0);
  else target.scrollIntoView();
}

function go(id) {
  if (!document.getElementById(id)) return;
  // Setting the hash would show the run only later, and a quick second key would then start from the wrong one.
  if (location.hash !== `#${id}`) history.pushState(null, "", `#${id}`);
  showAddressedRun();
}

function move(distance) {
  const all = runs();
  const run = currentRun();
  go((run.offsetParent ? (all[all.indexOf(run) + distance] ?? run) : run).id);
}

async function copy(button) {
  const command = button.parentElement.querySelector("code");
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(command.textContent);
  } catch {
    getSelection().selectAllChildren(command);
    isCopied = document.execCommand("copy");
  }
  const announcement = document.getElementById("announcement");
  announcement.textContent = isCopied ? `Copied: ${command.textContent}` : "The command is selected. Copy it yourself.";
  clearTimeout(copy.timer);
  copy.timer = setTimeout(() => (announcement.textContent = ""), 2500);
}

function expandOrCollapse(run) {
  const folds = [...run.querySelectorAll("section > details")];
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
}

addEventListener("DOMContentLoaded", showAddressedRun);
// The browser scrolls to the address after that, which would hide the top of the page.
addEventListener("load", showAddressedRun);
addEventListener("hashchange", showAddressedRun);

addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const button = event.target.closest("button.copy");
  const link = event.target.closest("a[href^='#']");
  if (button) copy(button);
  if (link) {
    event.preventDefault();
    go(link.getAttribute("href").slice(1));
  }
});

addEventListener("keydown", (event) => {
  const run = currentRun();
  if (!run || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "j") move(1);
  else if (event.key === "k") move(-1);
  else if (event.key === "u") go("top");
  else if (event.key === "c") copy(run.querySelector("button.copy"));
  else if (event.key === "e") expandOrCollapse(run);
  else if (event.key in SECTION_KEYS) go(`${run.id}-${SECTION_KEYS[event.key]}`);
  else return;
  event.preventDefault();
});

// Every page works without this script. It shows times in the reader's time zone, and keeps lists up to date.

const timeFormat = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

/** @param {ParentNode} root */
function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const text = timeFormat.format(new Date(time.dateTime));
    if (time.hasAttribute("data-exact")) time.textContent = text;
    else time.title = text;
  }
}

/** @param {Element} field */
function isEdited(field) {
  if (field instanceof HTMLSelectElement) {
    return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
  }
  if (field instanceof HTMLInputElement && (field.type === "radio" || field.type === "checkbox")) {
    return field.checked !== field.defaultChecked;
  }
  return (field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement) && field.value !== field.defaultValue;
}

/**
 * Whether replacing the region would take something away from the person, or move a button from under their pointer.
 * @param {Element} region
 */
function isInUse(region) {
  const selection = getSelection();
  return (
    region.contains(document.activeElement) ||
    region.querySelector("button:hover, .button:hover") !== null ||
    [...region.querySelectorAll("input, textarea, select")].some(isEdited) ||
    (selection !== null && !selection.isCollapsed && selection.containsNode(region, true))
  );
}

/**
 * Says why the page is out of date, or that it no longer is.
 * @param {string} text
 */
function report(text) {
  const status = document.getElementById("refresh-status");
  if (status === null || status.textContent === text) return;
  status.textContent = text;
  status.className = text ? "notice warning" : "";
}

/** @returns {Promise<{ page?: Document, fault?: string }>} */
async function fetchPage() {
  const response = await fetch(location.href, { headers: { "toolgate-refresh": "1" }, redirect: "manual", signal: AbortSignal.timeout(30_000) });
  if (response.type === "opaqueredirect") return { fault: "Your session has ended. Reload the page to sign in again." };
  if (!response.ok) return { fault: "This page could not be refreshed, so it may be out of date. Reload it to see why." };
  return { page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/**
 * @param {Element} region
 * @param {Element} fresh
 */
function replaceContent(region, fresh) {
  const wasOpen = new Map([...region.querySelectorAll("details")].map((details) => [details.id, details.open]));
  for (const details of fresh.querySelectorAll("details")) {
    if (details.id) details.open = wasOpen.get(details.id) ?? details.open;
  }
  localizeTimes(fresh);
  region.replaceChildren(...fresh.childNodes);
}

/**
 * Refreshes each element that has `data-refresh` and an id, while the page can be seen.
 * @param {Element[]} regions
 */
async function keepFresh(regions) {
  const shown = new Map(regions.map((region) => [region, region.innerHTML]));
  const seconds = Math.min(...regions.map((region) => Number(region.getAttribute("data-refresh")) || 5));
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const unreachable = { page: undefined, fault: "The gateway cannot be reached, so this page may be out of date." };
    const { page, fault } = await fetchPage().catch(() => unreachable);
    report(fault ?? "");
    for (const region of regions) {
      const fresh = page?.getElementById(region.id);
      if (!fresh || fresh.innerHTML === shown.get(region) || isInUse(region)) continue;
      shown.set(region, fresh.innerHTML);
      replaceContent(region, fresh);
    }
  }
}

const regions = [...document.querySelectorAll("[data-refresh][id]")];
if (regions.length > 0) keepFresh(regions);
localizeTimes(document);

// Choosing a point of a plot, by pointer or by keyboard.
//
// A plot may have thousands of points, so it is one stop for Tab, and the pointer needn't hit a
// point: the nearest one is taken.

const REACH_IN_PIXELS = 24;
const HINT = "Click a point to open its call, or use the arrow keys and Enter.";

/** Return the index of the point nearest to a pointer's event, or -1 if none is within reach. */
function nearestPoint(picture, points, event) {
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
  let nearest = -1;
  let least = REACH_IN_PIXELS;
  for (const [index, { place: [x, y] }] of points.entries()) {
    const distance = Math.hypot(x - pointer.x, y - pointer.y);
    if (distance < least) [nearest, least] = [index, distance];
  }
  return nearest;
}

/** Return the index to which a key moves among `count` points, or undefined for any other key. */
function indexAfterKey(key, index, count) {
  const tenth = Math.ceil(count / 10);
  const steps = {
    ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1,
    PageUp: tenth, PageDown: -tenth, End: count, Home: -count,
  };
  if (!Object.hasOwn(steps, key)) return undefined;
  return Math.min(Math.max(index + steps[key], 0), count - 1);
}

/**
 * Let the reader choose among `points`, each of which has a `test`, a `call` and a `place`,
 * and may have the `line` that it lies on.
 * Return the caption, which tells of the current point in the words of `describe`.
 */
function pickable(picture, label, points, describe) {
  const ring = svg("ellipse", { class: "ring", rx: 8, ry: 8, hidden: "" });
  const caption = html("p", { class: "caption quiet", "aria-live": "polite" }, HINT);
  let current = -1;

  function moveTo(index) {
    if (index === current) return;
    points[current]?.line?.classList.remove("current");
    current = index;
    const point = points[index];
    ring.toggleAttribute("hidden", !point);
    picture.classList.toggle("on-point", Boolean(point));
    if (!point) {
      refill(caption, HINT);
      return;
    }
    filled(ring, { cx: point.place[0], cy: point.place[1] }, []);
    refill(caption,
      html("span", { class: "whose" }, html("bdi", {}, point.test.id)),
      `Call ${point.call.number}: ${describe(point.call)}`);
    point.line?.classList.add("current");
  }

  function openCurrent() {
    const point = points[current];
    if (point) goToCall(point.test, point.call.number, { plot: picture.parentElement.id, index: current });
  }

  // The role tells a screen reader to hand the arrow keys on.
  filled(picture, { tabindex: 0, role: "application", "aria-label": `${label}. ${HINT}` }, [ring]);
  picture.addEventListener("pointermove", (event) => moveTo(nearestPoint(picture, points, event)));
  picture.addEventListener("pointerleave", () => picture.matches(":focus-visible") || moveTo(-1));
  picture.addEventListener("click", (event) => {
    moveTo(nearestPoint(picture, points, event));
    openCurrent();
  });
  picture.addEventListener("focus", () => moveTo(Math.max(current, 0)));
  picture.addEventListener("return", (event) => {
    moveTo(event.detail);
    picture.focus();
  });
  picture.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return; // Alt+Left is the browser's Back.
    const index = indexAfterKey(event.key, current, points.length);
    if (index !== undefined) moveTo(index);
    else if (event.key === "Enter" || event.key === " ") openCurrent();
    else return;
    event.preventDefault();
  });
  return caption;
}

// Scrolls a page and its panels as a reader would, because content loads only when it comes into view.
const MOST_PANELS = 3, SMALLEST_PANEL = 100, MOST_STRIDES = 60, QUIET_STEPS = 8, SHORT_TIMER = 500, TALLEST_FOOTER = 8000;
const root = () => document.scrollingElement || document.documentElement;
const height = () => root().scrollHeight;
const courses = new Map();  // for each box that scrolls, how far it has got
let ahead = [], rowsBefore = 0, chosenBox = null;

// An app's window often stands still, and one of its panels scrolls.
function boxes() {
  const area = (one) => one.clientWidth * one.clientHeight;
  const scrolls = (one) => one !== root() && one.scrollHeight > one.clientHeight && one.clientHeight >= SMALLEST_PANEL;
  takeSnapshot();
  if (chosenBox) return [chosenBox];
  return [...snapshot.panels.filter(scrolls).sort((a, b) => area(b) - area(a)).slice(0, MOST_PANELS), root()];
}

// From now on, only the box that this element is or lies in. With null, all again.
function scrollOnly(element) {
  const scrolls = (one) => one.scrollHeight > one.clientHeight && /auto|scroll/.test(getComputedStyle(one).overflowY);
  chosenBox = element;
  while (chosenBox && !scrolls(chosenBox)) chosenBox = chosenBox.parentElement;
  if (element && (!chosenBox || chosenBox === document.documentElement)) chosenBox = root();
  ahead = [];
}

// To the top. Returns whether anything moved.
async function scrollUp() {
  const moved = boxes().filter((box) => box.scrollTop);
  for (const box of moved) {
    courses.delete(box);
    await moveTo(box, box.scrollTop > 0 ? 0 : -box.scrollHeight);
  }
  return moved.length > 0;
}

function viewOf(box) {
  const { top, bottom } = box === root() ? { top: 0, bottom: innerHeight } : box.getBoundingClientRect();
  return [top, bottom];
}

// One scroll takes each box to where it ends now. Returns whether there is anything new to scroll through.
function startScroll() {
  const hasNewRows = rowsCollected > rowsBefore, isUnfinished = ahead.length > 0;
  rowsBefore = rowsCollected;
  ahead = boxes().filter((box) => {
    const course = courses.get(box) ?? { end: 0, quiet: 0 }, hasGrown = box.scrollHeight !== course.end;
    if (hasGrown && course.end) course.lastEnd = course.end;
    courses.set(box, Object.assign(course, { end: box.scrollHeight }));
    return hasGrown || hasNewRows || isUnfinished;
  });
  return ahead.length > 0;
}

// A list that grows late above a tall footer does so out of view. So when a box has stopped growing, the stretch where
// it last grew is seen once more. Returns whether there is one.
function scrollBack() {
  if (ahead.length) return false;
  ahead = boxes().filter((box) => courses.get(box)?.lastEnd && courses.get(box).end === box.scrollHeight);
  for (const box of ahead) {
    const course = courses.get(box);
    Object.assign(course, { resumeAt: Math.max(0, course.lastEnd - TALLEST_FOOTER), lastEnd: 0, quiet: 0 });
  }
  return ahead.length > 0;
}

// Handlers are often debounced, and lists often draw on the frame after their event.
async function moveTo(box, top) {
  const began = now(), earlier = new Set(timers.keys());
  const isDue = ([id, due]) => !earlier.has(id) && due < began + SHORT_TIMER + 100;
  box.scrollTo({ top, behavior: "instant" });
  await frame();
  await frame();
  while ([...timers].some(isDue) && now() < began + 2 * SHORT_TIMER) await pause(10);
}

// For a long page that is too restless to be watched closely.
async function hurry(box, end) {
  const from = box.scrollTop, stride = Math.max(Math.min(box.clientHeight, innerHeight), (end - from) / MOST_STRIDES);
  for (let top = from + stride; top < end + stride; top += stride) {
    box.scrollTo({ top, behavior: "instant" });
    await frame();
  }
}

// Returns null at the end of the scroll, and otherwise whether the page has asked for something.
async function scrollStep(isLate) {
  const box = ahead[0], course = courses.get(box), asked = requests;
  if (!box) return null;
  if (isLate && !rowsCollected && box === root()) {
    await hurry(ahead.shift(), course.end);
    return null;
  }
  const shortestBefore = shortestList;
  if (takeSnapshot(viewOf(box))) course.quiet = 0;
  if (shortestList < shortestBefore) course.resumeAt ??= course.from;  // the last step may have passed over rows
  const from = course.from = box.scrollTop, [top, bottom] = viewOf(box);
  if (box !== root() && (top < -1 || bottom > innerHeight + 1) && box.clientHeight <= innerHeight) {
    // The window has to show the panel, and later goes on from where it was.
    if (courses.has(root())) courses.get(root()).resumeAt ??= root().scrollTop;
    box.scrollIntoView({ block: "nearest", behavior: "instant" });
  }
  // Half a view at a time shows every row twice. Where nothing happens, a long page is taken in strides.
  const step = Math.max(Math.min(box.clientHeight, innerHeight, shortestList) / 2, SMALLEST_PANEL / 2);
  const stride = course.quiet++ >= QUIET_STEPS ? Math.max(2 * step, course.end / MOST_STRIDES) : step;
  const resumeAt = course.resumeAt;
  course.resumeAt = null;
  await moveTo(box, resumeAt ?? from + stride);
  if (resumeAt == null && stride > step && (isStale || requests > asked)) {
    course.quiet = 0;
    await moveTo(box, from + step);
  } else if (resumeAt == null && (box.scrollTop === from || box.scrollTop + box.clientHeight >= course.end - 1)) {
    ahead.shift();
  }
  return requests > asked;
}

// The step controls, and the full input and answer. This script comes last, and starts the page.
// It shares a scope with each machine's script, so its other names are local to `initializeStepControls`.

const stepControls = initializeStepControls();

// Pauses the playback and shows `step`.
function jump(step) {
  stepControls.jumpToStep(step);
}

function initializeStepControls() {
  let currentStep = 0;
  let playbackTimer = null;
  let throttleTimer = null;

  function showStep(step) {
    currentStep = clamp(Math.round(step) || 0, 0, steps - 1);
    byId("slider").value = byId("number").value = currentStep;
    draw(currentStep);
    saveStepInUrl();
  }

  // The URL holds the step, for reloads, history and links. Updates are throttled, as browsers limit their rate.
  const getStepFromUrl = () => Number(/^#step=(\d+)$/.exec(location.hash)?.[1] ?? 0);
  function saveStepInUrl() {
    if (throttleTimer !== null || getStepFromUrl() === currentStep) return;
    try { history.replaceState(null, "", `#step=${currentStep}`); } catch { /* forbidden in a notebook's iframe */ }
    throttleTimer = setTimeout(flushStepToUrl, 350);
  }
  function flushStepToUrl() {
    throttleTimer = null;
    saveStepInUrl();
  }

  function setPlaying(isPlaying) {
    clearInterval(playbackTimer);
    if (isPlaying && currentStep === steps - 1) showStep(0);
    const stride = Math.ceil(steps / 3000);  // limits a playback to about a minute
    const advanceStep = () => currentStep < steps - 1 ? showStep(currentStep + stride) : setPlaying(false);
    playbackTimer = isPlaying ? setInterval(advanceStep, clamp(20000 / steps, 20, 600)) : null;
    byId("play").textContent = isPlaying ? "Pause" : "Play";
  }

  function jumpToStep(step) {
    setPlaying(false);
    showStep(step);
  }

  byId("slider").max = byId("number").max = steps - 1;
  byId("number").style.width = `${String(steps - 1).length + 1.5}ch`;
  byId("slider").oninput = byId("number").onchange = event => jumpToStep(Number(event.target.value));
  byId("number").onfocus = () => setPlaying(false);
  byId("back").onclick = () => jumpToStep(currentStep - 1);
  byId("forward").onclick = () => jumpToStep(currentStep + 1);
  byId("play").onclick = () => setPlaying(playbackTimer === null);
  onhashchange = () => jumpToStep(getStepFromUrl());
  onbeforeunload = flushStepToUrl;

  // A phone's address bar changes the height on every scroll, which must not reset the panes' scroll positions.
  let drawnWidth = innerWidth;
  onresize = () => {
    if (drawnWidth === innerWidth) return;
    drawnWidth = innerWidth;
    draw(currentStep);
  };

  // The arrow keys change the step, except in an input, or in a scrollable pane that was focused with Tab.
  let isTabbing = false;
  document.onpointerdown = () => { isTabbing = false; };
  document.onkeydown = event => {
    const { key, target } = event;
    const stepOffset = { ArrowLeft: -1, ArrowRight: +1 }[key];
    isTabbing ||= key === "Tab";
    const isScrolling = isTabbing && target.matches(".pane") && target.scrollWidth > target.clientWidth;
    if (!stepOffset || isScrolling || target.matches("input") || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    jumpToStep(currentStep + stepOffset);
  };

  function createWordNodes(symbols) {
    if (!symbols?.length) return phrase([symbols ? "nothing" : "none, as it did not halt"]);
    const container = make("span");
    symbols.forEach(text => container.append(createSymbolElement(text), " "));
    return [container];
  }

  list(byId("words"), (run.words ?? []).map(([name, symbols]) => [name, createWordNodes(symbols)]));
  // The words stay at the bottom if they would push the run out of view, or if the page already shows the input.
  const areWordsShort = [...byId("words").children].every(child => child.textContent.length < 36);
  if (areWordsShort && !byId("input")) document.querySelector("nav").after(byId("words"));
  showStep(getStepFromUrl());
  document.body.ariaBusy = "false";
  return { jumpToStep };
}

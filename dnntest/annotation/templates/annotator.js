// annotator(element, sheet, route) draws an assessor's sheet. widget.js, served.js and emailed.js each give it a
// route.

// Parts. Text only ever goes in as textContent. Small images are enlarged by a whole factor, without smoothing.
const make = (parent, tag, className, text) => {
  const node = parent.appendChild(document.createElement(tag));
  if (className) node.className = className;
  if (text) node.textContent = text;
  return node;
};
const passage = (parent, data, caption) => {
  const figure = make(parent, "figure"),
    bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
  make(figure, "blockquote", "", new TextDecoder().decode(bytes)).dir = "auto";
  if (caption) make(figure, "figcaption", "", caption);
};
const picture = (parent, data, size, caption) => {
  if (!data.startsWith("iVBORw0KGg")) return passage(parent, data, caption); // no UTF-8 starts as a PNG file does
  const figure = make(parent, "figure"),
    image = make(figure, "img");
  const header = new DataView(Uint8Array.from(atob(data.slice(0, 32)), (c) => c.charCodeAt(0)).buffer);
  const width = header.getUint32(16),
    height = header.getUint32(20),
    room = size / Math.max(width, height);
  const scale = room >= 0.65 ? Math.max(1, Math.ceil(room - 0.3)) : 1.5 * room;
  Object.assign(image, { width: width * scale, height: height * scale, alt: caption || "The image to judge" });
  image.style.imageRendering = scale > 1 ? "pixelated" : "auto";
  image.src = "data:image/png;base64," + data;
  if (caption) make(figure, "figcaption", "", caption);
};
const pictures = (parent, images) => {
  if (images.length === 1) picture(parent, images[0], 336);
  for (let i = 0; i + 1 < images.length; i += 2) {
    const pair = make(parent, "div", "pair");
    picture(pair, images[i], 168, "before");
    make(pair, "span", "", "\u2192");
    picture(pair, images[i + 1], 168, "after");
  }
};
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const answered = (question) => question.chosen !== null;
const firstOpen = ({ questions }) => [...questions.map(answered), false].indexOf(false);

// Steps. One that needs the other side is sent until it gets a reply, and the page moves on only then. Until then an
// answer is pending, and is marked. Another press takes its place, so what is stored in the end is what the assessor
// chose last. The next question's images are fetched while this one is looked at.
function sitting(sheet, route, { draw, warn, mark }) {
  const state = { sheet, at: firstOpen(sheet), screen: "start", images: [], busy: false, pending: null };
  const loaded = new Map();
  if (state.at === sheet.questions.length) state.screen = "done";
  const ask = async (message) => {
    for (;;) {
      const reply = await route.ask(typeof message === "function" ? message() : message).catch(() => null);
      if (reply?.error) throw new Error(reply.error);
      if (reply) return (warn(""), reply);
      warn(route.lost);
      await new Promise((done) => setTimeout(done, 1000));
    }
  };
  const place = (at) => ({ form: state.sheet.form, position: at - state.sheet.practice });
  const images = (at) => {
    const name = JSON.stringify(place(at));
    if (!loaded.has(name)) loaded.set(name, ask({ action: "images", ...place(at) }));
    if (loaded.size > 8) loaded.delete(loaded.keys().next().value);
    return loaded.get(name).then(
      (reply) => reply.images,
      (error) => {
        loaded.delete(name);
        throw error;
      },
    );
  };
  const show = async (at) => {
    const count = state.sheet.questions.length;
    if (at < count) state.images = await images(at);
    Object.assign(state, { at, screen: at < count ? "question" : "done" });
    if (at + 1 < count) images(at + 1).catch(() => {});
  };
  const open = async (action) => show(firstOpen((state.sheet = await ask({ action }))));
  const choose = (choice, seconds) => {
    if (state.pending?.choice !== choice) state.pending = { choice, seconds, id: randomId() };
    mark(choice);
  };
  const send = async () => {
    const { sheet, at } = state,
      question = sheet.questions[at];
    const known = new Set(answered(question) ? [question.chosen] : []);
    let sent;
    const message = () => {
      known.add((sent = state.pending).choice); // it may be stored even if no reply comes
      return { action: "answer", ...place(at), ...sent, replaces: [...known] };
    };
    do {
      const { stale, ...news } = await ask(message);
      Object.assign(sheet, news);
      if (stale) throw new Error("You have answered this in another tab, as marked. Choose again to change that.");
      question.chosen = sent.choice;
      if (at >= sheet.practice && firstOpen(sheet) < sheet.questions.length) await images(firstOpen(sheet));
    } while (sent !== state.pending);
  };
  const steps = {
    start: () => open("start"),
    more: () => open("more"),
    back: () => show(state.at - 1),
    next: () => show(state.at + 1),
    pause: () => {
      state.screen = "paused";
    },
    save: () => route.save(),
    answer: async (choice, seconds) => {
      choose(choice, seconds);
      try {
        await send();
      } finally {
        state.pending = null;
      }
      if (state.at >= state.sheet.practice) await show(firstOpen(state.sheet)); // practice stays, with its feedback
    },
  };
  const step = async (name, ...details) => {
    if (name === "answer" && state.pending) choose(...details);
    if (state.busy) return;
    state.busy = true;
    try {
      await steps[name](...details);
      draw();
    } catch (error) {
      draw();
      warn(error.message);
    }
    state.busy = false;
  };
  return { state, step };
}

// The screen of a question. It takes no answer in its first 0.3 seconds: nobody has seen it by then, so that is the
// second half of a double press or a double tap.
function question(root, { sheet, at, images }, button, keys) {
  const asked = sheet.questions[at],
    shown = performance.now();
  make(root, "h3", "", sheet.prompt);
  pictures(make(root, "div", "pictures"), images);
  const options = make(root, "div", "options");
  asked.options.forEach((text, choice) => {
    const key = asked.keys[choice],
      details = () => [choice, Math.round((performance.now() - shown) / 10) / 100];
    const node = button(options, text, key, "answer", { details, shown: key === text ? "" : key.toUpperCase() });
    Object.assign(node, { ariaPressed: choice === asked.chosen, ariaDisabled: true });
    setTimeout(() => {
      node.ariaDisabled = false;
    }, 300);
  });
  const told = at < sheet.practice && answered(asked),
    right = asked.chosen === asked.right;
  const verdict = right ? "\u2713 Right." : `\u2717 Wrong. The answer is \u201c${asked.options[asked.right]}\u201d.`;
  const className = told ? `feedback ${right ? "right" : "wrong"}` : "feedback";
  make(root, "p", className, told && `${verdict} ${asked.feedback}`).setAttribute("role", "status");
  const moves = make(root, "div", "moves");
  button(moves, "Back", "arrowleft", "back", { shown: "\u2190" }).disabled = at === 0 || Boolean(sheet.closed);
  button(moves, "Pause", "p", "pause", { shown: "P" });
  button(moves, "Next", "arrowright", "next", { shown: "\u2192", className: told && "main" }).disabled =
    !answered(asked);
  keys.enter = keys.arrowright;
  if (told) moves.scrollIntoView({ block: "nearest" });
}

// The screens before, between and after the questions.
function message(root, { sheet, at, screen }, button, route) {
  const say = (text, className) => make(root, "p", className, text),
    main = { shown: "Enter", className: "main" };
  const done = screen === "done",
    unsent = route.save && "Press \u201cSave my answers\u201d, and send the file back.";
  const thanks = sheet.more && route.save ? "That set is done. There is another." : "Finished. Thank you!";
  const greeting = sheet.set > 1 ? `You have finished set ${sheet.set - 1} of ${sheet.sets}` : "Welcome";
  const heading = make(root, "h3", "", done ? thanks : screen === "paused" ? "Paused" : greeting);
  if (!done) say(sheet.instructions);
  if (!at && sheet.practice) say(`${sheet.practice} practice question(s) come first, and do not count.`);
  say(done && !(unsent && sheet.more) ? unsent || "Your answers are saved." : route.kept);
  if (!done && sheet.hold) say(`Your place is held for ${sheet.hold} minutes after each answer.`);
  if (done && sheet.code) (say("Your completion code:"), say(sheet.code, "code"));
  if (done && sheet.redirect) {
    make(say(), "a", "", "Return to the study's platform").href = sheet.redirect;
    say("You will be taken there in 10 seconds.");
    setTimeout(() => heading.isConnected && location.assign(sheet.redirect), 10000); // unless they went back
  }
  const moves = make(root, "div", "moves");
  if (done) button(moves, sheet.closed ? "Change my last answer" : "Back", "arrowleft", "back", { shown: "\u2190" });
  if (done && sheet.more) button(moves, "Answer another set", "enter", "more", main);
  if (!done) button(moves, at || screen === "paused" ? "Resume" : "Start", "enter", "start", main);
  const className = done && !sheet.more && "main";
  if (route.begun?.()) button(moves, "Save my answers", "s", "save", { shown: "S", className });
}

// The whole annotator. Every button has a key, and a key does just what its button would.
function annotator(element, sheet, route) {
  const root = make(element, "div", "dnntest-annotator");
  root.tabIndex = 0;
  root.dataset.lmSuppressShortcuts = "true"; // keeps JupyterLab's asked keys out
  let keys, notice;
  const button = (parent, text, key, name, { details = () => [], shown, className }) => {
    const node = make(parent, "button", className);
    make(node, "span", "", text);
    if (shown) make(node, "kbd", "", shown).ariaHidden = true;
    const press = () => {
      root.focus({ preventScroll: true });
      if (!node.disabled && node.ariaDisabled !== "true") step(name, ...details());
    };
    node.onclick = (event) => (event.detail < 2 || event.pointerType === "touch") && press();
    if (key) keys[key] = press;
    return node;
  };
  const draw = () => {
    const { sheet, at, screen } = state,
      asking = screen === "question",
      real = sheet.questions.slice(sheet.practice);
    const value = real.filter(answered).length;
    const title =
      at < sheet.practice
        ? `Practice ${at + 1} of ${sheet.practice}`
        : `Question ${at - sheet.practice + 1} of ${real.length}`;
    const set = sheet.sets > 1 ? `Set ${sheet.set}: ` : "";
    keys = {};
    root.replaceChildren();
    const header = make(root, "header");
    make(header, "b", "", asking ? title : `${set}${value} of ${real.length} answered`);
    make(header, "span", "", sheet.name + (sheet.scripted ? " (scripted: does not count)" : ""));
    Object.assign(make(root, "progress"), { max: real.length, value, ariaLabel: "Progress" });
    asking ? question(root, state, button, keys) : message(root, state, button, route);
    (notice = make(root, "p", "notice", route.warning)).setAttribute("role", "alert");
    if (asking) make(root, "p", "unfocused", "Click here to use the keyboard.");
  };
  const warn = (text) => {
    notice.textContent = text || route.warning || "";
    if (text) notice.scrollIntoView({ block: "nearest" });
  };
  const mark = (choice) =>
    root.querySelectorAll(".options button").forEach((node, place) => {
      node.ariaPressed = place === choice;
      node.classList.toggle("pending", place === choice);
    });
  const { state, step } = sitting(sheet, route, { draw, warn, mark });
  addEventListener("beforeunload", (event) => state.pending && root.isConnected && event.preventDefault());
  root.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || (key === "enter" && event.target !== root)) return;
    if (!Object.hasOwn(keys, key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) keys[key]();
  });
  draw();
  setTimeout(() => document.activeElement === document.body && root.focus({ preventScroll: true }));
}

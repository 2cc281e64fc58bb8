// The route of a page that was sent by email. It answers the annotator by itself, and keeps the answers in the
// browser.
const { sheets, images, head } = data,
  name = `dnntest-${head.token}`;
let answers = [];
sheets.forEach((sheet, place) => Object.assign(sheet, { set: place + 1, sets: sheets.length }));
const stored = (use) => {
  try {
    use();
  } catch {
    route.warning = "This browser will forget your answers if you reload. Save them often.";
  }
};
const recall = () => {
  if (!route.warning)
    stored(() => {
      answers = JSON.parse(localStorage.getItem(name)) ?? answers;
    });
  for (const { form, position, choice } of answers) {
    const sheet = sheets.find((candidate) => candidate.form === form),
      question = sheet?.questions[position + sheet.practice];
    if (question) question.chosen = choice;
  }
  const open = sheets.find((candidate) => !candidate.questions.every(answered));
  return Object.assign(open ?? sheets.at(-1), { more: Boolean(open) });
};
const route = {
  kept: "Your answers stay in this browser, and you can stop and come back. At the end, save them and send the file.",
  begun: () => answers.length > 0,
  ask: async ({ action, replaces, ...message }) => {
    if (action === "images") return { images: images[message.form][message.position] };
    if (action !== "answer") return recall();
    const { more } = recall(); // another tab may have answered too
    const sheet = sheets.find(({ form }) => form === message.form);
    const { chosen } = sheet.questions[message.position + sheet.practice];
    if (![null, message.choice, ...replaces].includes(chosen)) return { more, stale: true };
    answers.push({ ...message, at: new Date().toISOString() });
    stored(() => localStorage.setItem(name, JSON.stringify(answers)));
    return { more: recall().more };
  },
  save: () => {
    recall();
    const href = URL.createObjectURL(new Blob([JSON.stringify({ ...head, answers })], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: `answers-${head.assessor}.json` }).click();
  },
};
annotator(document.body, recall(), route);

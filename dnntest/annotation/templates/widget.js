// The route of the notebook's widget. Its messages go to the kernel.
function render({ model, el }) {
  make(el, "style", "", `.${model.get("still")} { display: none !important; }`);
  const waiting = new Map();
  model.on("msg:custom", ({ number, reply }) => {
    waiting.get(number)?.(reply);
    waiting.delete(number);
  });
  const ask = (message) =>
    new Promise((replied, failed) => {
      const number = randomId();
      waiting.set(number, replied);
      setTimeout(failed, 5000);
      model.send({ number, message });
    });
  annotator(el, structuredClone(model.get("sheet")), {
    ask,
    kept: "Each answer is saved at once. There is no time limit, and you can stop and come back whenever you like.",
    lost: "No reply from the kernel yet, so this last step is not saved. If it has stopped, run the cell again.",
  });
}
export default { render };

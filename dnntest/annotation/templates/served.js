// The route of a served survey. Its messages are posted to the page's own address.
const ask = async (message) => {
  const reply = await fetch("", { method: "POST", body: JSON.stringify(message), signal: AbortSignal.timeout(10000) });
  if (reply.status === 429 || reply.status >= 500) throw new Error();
  const said = await reply.json();
  if (!reply.ok && typeof said.error !== "string") throw new Error(); // a proxy's refusal: nothing was stored
  return said;
};
annotator(document.body, data, {
  ask,
  kept: "Each answer is saved at once. This page's address is yours alone: it resumes on any device. Do not share it.",
  lost: "The connection is lost. Keep this page open: it is trying again, and will send the answer that is marked.",
});

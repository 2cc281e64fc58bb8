// Fill in each visitor's link. Only the browser knows the address that a proxy gives to this page.
for (const field of document.querySelectorAll("[data-link]")) {
  field.value = new URL(field.dataset.link, location);
  field.onclick = () => field.select();
}

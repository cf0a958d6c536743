// The sign-in form. It imports nothing, since the other modules are served only after a login.
export {};

const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const problem = /** @type {HTMLElement} */ (form.querySelector(".problem"));

/** The address that was asked for, if it is one of this server's. */
function destination() {
  try {
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
    return next.origin === location.origin && next.protocol === location.protocol ? next.href : "/";
  } catch {
    return "/";
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  problem.textContent = "";
  try {
    const response = await fetch("/api/v1/login", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Requested-With": "dlrun" },
      body: JSON.stringify({ ...Object.fromEntries(new FormData(form)), cookie: true }),
    });
    if (response.ok) location.replace(destination());
    else problem.textContent = (await response.json()).error.message;
  } catch {
    problem.textContent = "the server does not answer";
  }
});
// Until now the browser itself would have sent the form, to an address that takes none.
form.querySelector("button")?.removeAttribute("disabled");
if (!form.contains(document.activeElement)) form.querySelector("input")?.focus();

// Changing one's password.
import { call } from "../api.js";
import { h, patch } from "../dom.js";
import { messageOf } from "../page.js";
import { heading } from "../parts.js";

/** @param {import("../page.js").Page} page */
export async function show(page) {
  const { name, admin } = page.user;
  const field = (/** @type {string} */ name, /** @type {string} */ autocomplete) =>
    h("input", { type: "password", name, autocomplete, required: true });
  const current = field("current", "current-password");
  const [wanted, repeated] = [field("password", "new-password"), field("repeated", "new-password")];
  const outcome = h("div", { role: "alert" });
  const form = h(
    "form",
    { class: "card fields", method: "post" },
    h("h2", {}, "Change your password"),
    h("input", { hidden: true, autocomplete: "username", value: name }),
    h("label", {}, "Current password", current),
    h("label", {}, "New password", wanted),
    h("label", {}, "New password again", repeated),
    outcome,
    h("button", { class: "primary" }, "Change password"),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      if (wanted.value !== repeated.value) throw new Error("the new passwords differ");
      const passwords = { password: wanted.value, current_password: current.value };
      await call("POST", `/users/${encodeURIComponent(name)}/password`, passwords);
      form.reset();
      patch(outcome, h("p", "success", "Your password is changed, and your other logins have ended."));
    } catch (error) {
      patch(outcome, h("p", "problem", messageOf(error)));
    }
  };
  const about = admin ? "An admin, who may change everyone's work." : "You may see all work, and change your own.";
  page.mount("Account", h("div", "stack", heading({ title: name, about }), form));
}

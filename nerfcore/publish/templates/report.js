// A scene's runs share the chosen view and the slider's place, so that they can be compared.
for (const scene of document.querySelectorAll(".scene")) {
  const runs = [...scene.querySelectorAll(".run")];
  const press = (buttons, chosen) =>
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));

  const showView = (chosen) => {
    for (const run of runs) {
      const buttons = run.querySelectorAll(".views button");
      if (!buttons[chosen]) continue;
      press(buttons, chosen);
      run.querySelector(".view-name").textContent = buttons[chosen].title;
      for (const image of run.querySelectorAll("[data-kind]"))
        image.src = `${buttons[chosen].dataset.stem}-${image.dataset.kind}.jpg`;
    }
  };
  showView(0);
  for (const run of runs)
    run.querySelectorAll(".views button").forEach((button, index) => {
      button.onclick = () => showView(index);
    });

  const tabs = scene.querySelectorAll(".tabs button");
  tabs.forEach((tab, chosen) => {
    tab.onclick = () => {
      press(tabs, chosen);
      runs.forEach((run, index) => (run.hidden = index !== chosen));
    };
  });

  scene.addEventListener("input", ({ target }) => {
    for (const frame of scene.querySelectorAll(".compare")) {
      frame.style.setProperty("--at", `${target.value}%`);
      frame.querySelector("input").value = target.value;
    }
  });
}

// The page: it shows the model that the address names. This is the script's last part, after those in `script/`.

const data = JSON.parse(document.getElementById("data").textContent);

function figuresOf(view) {
  const { stored, history } = view;
  const figure = (count, one, many = one + "s") => soft(html("b", {}, number(count)), count === 1 ? one : many);
  const figures = [
    history && !history.sampled && figure(history.keys.length, "key"),
    history && figure(history.open, "open", "open"),
    figure(stored.rows, history ? "version" : "row"),
    stored.batches && figure(view.batches.length + view.earlierBatches, "batch", "batches"),
    figure(view.runs.length + view.earlierRuns, "run"),
  ];
  return html("div", { class: "figures" }, figures);
}

/** A model's `nodes`, and those of its `cards` that follow the address. */
function modelPage(model) {
  const title = [html("h2", {}, model.name), soft(model.kind)];
  if (!model.table) {
    const why = model.problem ?? "It has no table: it stores nothing, or it has not run yet.";
    return { nodes: [heading(title), html("p", classes("card", model.problem ? "problem" : "soft"), why)], cards: [] };
  }
  const view = readTable(model);
  const batches = view.batches.length + view.earlierBatches > 0 && batchesCard(view);
  const runs = runsCard(view);
  const timelines = view.history && timelinesCard(view);
  const nodes = [
    heading(title, figuresOf(view)),
    batches && view.stored.windows?.scopes.length > 0 && ownersCard(view.stored.windows),
    html("div", { class: "pair" }, (batches || runs).node, view.history && columnsCard(view.history)),
    timelines?.node,
    repairsCard(view),
    batches && runs.node,
  ];
  // Each card scrolls to what is chosen in it, and a key is to win over its batch.
  return { nodes, cards: [batches, runs, timelines].filter(Boolean) };
}

function start() {
  const shown = data.models.filter((model) => model.shown);
  const fallback = shown.find((model) => model.table?.history) ?? shown.find((model) => model.table) ?? shown[0];
  const made = `everwas ${data.version} · made ${toSecond(data.made)} · times are UTC`;
  const models = modelsCard(shown);
  const notice = html("div", {});
  const main = html("main", {});
  refill(document.body, html("header", {}, html("h1", {}, data.project), soft(made)), models.node, notice, main);

  let current;
  let cards = [];
  function follow(isRepeat) {
    const wanted = currentPlace();
    const named = shown.find((model) => model.name === wanted.model);
    const model = named ?? fallback;
    refill(notice, wanted.model && !named && note(`The page has no model ${wanted.model}.`));
    if (model !== current) {
      current = model;
      const page = modelPage(model);
      cards = page.cards;
      refill(main, page.nodes);
      models.choose(model);
    }
    // A key or a batch of a missing model means nothing in another.
    const place = named ? wanted : { model: model.name };
    document.title = [place.key, model.name, data.project].filter(Boolean).join(" · ");
    for (const each of cards) each.update(place, isRepeat);
  }
  addEventListener("hashchange", () => follow(false));
  // A link to the address that is open fires no `hashchange`, yet its key should come into sight.
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.getAttribute("href") === location.hash) follow(true);
  });
  follow(false);
}

start();

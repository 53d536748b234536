// The way from model to model: their graph and, in a big project, a search by name.

/** With more models than this, the graph has only the chosen one and its neighbours. */
const GRAPHED_MODELS = 12;
const BOX = { width: 216, height: 44, across: 272, down: 54, letters: 24 };

const modelAddress = (model) => address({ model: model.name });

/** The model, what it reads, and the models that read it, with only the arrows that touch it. */
function neighbourhood(current) {
  const parents = data.models.filter((model) => current.reads.includes(model.name));
  const readers = data.models.filter((model) => model.reads.includes(current.name));
  return [
    ...parents.map((model) => ({ ...model, reads: [] })),
    current,
    ...readers.map((model) => ({ ...model, reads: [current.name] })),
  ];
}

/** By name, the corner of each model's and source's box. Models come after those that they read. */
function layOut(models) {
  const nodes = new Map();
  const heights = [];
  const put = (name, depth, model) => {
    heights[depth] = (heights[depth] ?? 0) + 1;
    nodes.set(name, { name, depth, model, row: heights[depth] - 1 });
  };
  for (const model of models) {
    for (const name of model.reads) if (!nodes.has(name)) put(name, 0);
    put(model.name, greatest(model.reads.map((name) => nodes.get(name).depth + 1), 0), model);
  }
  const rows = greatest(heights, 1);
  for (const node of nodes.values()) {
    node.x = 1 + node.depth * BOX.across;
    node.y = 1 + (node.row + (rows - heights[node.depth]) / 2) * BOX.down;
  }
  return nodes;
}

function graphArrow(from, to) {
  const [x1, y1] = [from.x + BOX.width, from.y + BOX.height / 2];
  const [x2, y2] = [to.x, to.y + BOX.height / 2];
  return svg("path", { d: `M${x1} ${y1}C${x1 + 34} ${y1} ${x2 - 34} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
}

function graphBox({ name, model, x, y }) {
  // Names in one schema differ at the end.
  const label = name.length > BOX.letters ? "…" + name.slice(1 - BOX.letters) : name;
  const parts = [
    svg("title", {}, name),
    svg("rect", { x, y, width: BOX.width, height: BOX.height, rx: 7 }),
    svg("text", { x: x + 11, y: y + 19 }, label),
    svg("text", { x: x + 11, y: y + 34 }, model ? model.kind || "has a mistake" : "source"),
  ];
  return model?.shown ? svg("a", { href: modelAddress(model) }, parts) : svg("g", classes(!model && "source"), parts);
}

function graphOf(models) {
  const nodes = layOut(models);
  const boxes = [...nodes.values()];
  const arrows = models.map((model) => model.reads.map((name) => graphArrow(nodes.get(name), nodes.get(model.name))));
  const width = greatest(boxes.map(({ x }) => x)) + BOX.width + 1;
  const height = greatest(boxes.map(({ y }) => y)) + BOX.height + 1;
  return svg("svg", { width, height }, arrows, boxes.map(graphBox));
}

function modelFinder(models) {
  const sorted = models.toSorted((a, b) => BY_LABEL.compare(a.name, b.name));
  const list = oneTabStop(html("div", { class: "names", role: "group", "aria-label": "Models by name" }));
  const search = searchField(`Find among ${counted(models.length, "model")}`, list);
  let current;

  function mark(model) {
    current = model;
    const entry = markCurrent(list, current && modelAddress(current));
    if (entry) scrollWithin(list, entry);
  }

  function drawList() {
    const words = wordsOf(search.value);
    const isExact = (model) => fold(model.name) === words.join(" ");
    const found = sorted.filter((model) => hasAll(fold(model.name), words)).sort((a, b) => isExact(b) - isExact(a));
    const entry = (model) => {
      const problem = model.problem && html("span", { class: "problem" }, " cannot be read");
      return link(modelAddress(model), marked(model.name, words), problem);
    };
    refill(list, found.length ? found.map(entry) : soft("No model matches."));
    mark(current);
    list.scrollTop = 0;
  }
  search.addEventListener("input", drawList);
  drawList();
  return { node: html("div", { class: "finder" }, search, list), mark };
}

function modelsCard(shown) {
  const isBig = data.models.length > GRAPHED_MODELS;
  const finder = isBig && shown.length > 1 && modelFinder(shown);
  const graph = oneTabStop(html("div", { class: "graph" }));
  const caption = isBig && soft("What this model reads, and what reads it");
  const node = html("nav", { class: "card", "aria-label": "Models" }, finder.node, html("div", {}, caption, graph));

  function choose(model) {
    const hadFocus = graph.contains(document.activeElement);
    if (isBig || !graph.firstChild) refill(graph, graphOf(isBig ? neighbourhood(model) : data.models));
    const box = markCurrent(graph, modelAddress(model));
    scrollWithin(graph, box);
    if (hadFocus) box.focus({ preventScroll: true });
    if (finder) finder.mark(model);
  }
  return { node, choose };
}

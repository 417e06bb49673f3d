// Boxes, arrows and sequence diagrams. Coordinates are millimetres from a canvas's top left.

#let ink = rgb("#1d2b36")
#let accent = rgb("#1f5f6b")
#let tints = (edge: rgb("#e2edf5"), core: rgb("#e3f0e2"), outside: rgb("#f1f1ee"), note: rgb("#fdf5dc"))
#let pen = 0.55pt + ink
#let dashes = (paint: ink, thickness: 0.55pt, dash: (2.4pt, 1.8pt))
#let full-width = 170

#let canvas(height, body) = block(width: full-width * 1mm, height: height * 1mm, {
  set text(8.5pt, hyphenate: false)
  set par(justify: false, leading: 0.42em, spacing: 0.42em)
  set align(left)
  show raw: set text(7pt)
  body
})

#let at(x, y, body) = place(top + left, dx: x * 1mm, dy: y * 1mm, body)

// Centres `body` on a point.
#let tag(x, y, body) = at(x - 85, y - 10, box(width: 170mm, height: 20mm, align(center + horizon, body)))

#let panel(x, y, width, height, body, tint: "outside") = at(x, y, rect(
  width: width * 1mm, height: height * 1mm, inset: 1mm, radius: 0.8mm,
  fill: tints.at(tint), stroke: pen, align(center + horizon, body),
))

// Each end of an arrow as (distance back from the tip, distance aside), and its fill.
#let ends = (
  arrow: (((0, 0), (1.9, 0.7), (1.9, -0.7)), ink),
  triangle: (((0, 0), (2.4, 1.3), (2.4, -1.3)), white),
  diamond: (((0, 0), (1.4, 0.85), (2.8, 0), (1.4, -0.85)), ink),
)

#let end(kind, (x, y), from) = {
  let (dx, dy) = (from.at(0) - x, from.at(1) - y)
  let length = calc.norm(dx, dy)
  let (corners, fill) = ends.at(kind)
  let corner((back, aside)) = (
    (x + (back * dx - aside * dy) / length) * 1mm,
    (y + (back * dy + aside * dx) / length) * 1mm,
  )
  at(0, 0, polygon(fill: fill, stroke: pen, ..corners.map(corner)))
}

#let arrow(..points, head: "arrow", tail: none, dashed: false) = {
  let points = points.pos()
  for pair in points.windows(2) {
    let (start, stop) = pair.map(point => point.map(value => value * 1mm))
    at(0, 0, line(start: start, end: stop, stroke: if dashed { dashes } else { pen }))
  }
  if head != none { end(head, points.last(), points.at(-2)) }
  if tail != none { end(tail, points.first(), points.at(1)) }
}

#let class(x, y, width, height, name, members, tint: "core", trait: false) = at(x, y, block(
  width: width * 1mm, height: height * 1mm, stroke: pen,
  {
    block(width: 100%, height: 4.6mm, below: 0pt, fill: tints.at(tint), stroke: pen, align(
      center + horizon,
      if trait [«trait» #strong(emph(name))] else { strong(name) },
    ))
    block(inset: 1.1mm, above: 0pt, members.map(raw).join(linebreak()))
  },
))

// The steps of a sequence diagram. Lifelines are named by their position.
#let send(from, to, label, ..style) = (kind: "send", from: from, to: to, label: label, style: style, height: 5)
#let answer = send.with(dashed: true)
#let act(on, label, lines: 1) = (kind: "act", on: on, label: label, height: 2.6 + 3 * lines)
#let phase(label) = (kind: "phase", label: label, height: 6)

// `lifelines` holds (x, name, tint) for each.
#let sequence(lifelines, ..steps, head-width: 26) = {
  let height = 9 + steps.pos().map(step => step.height).sum()
  let x(index) = lifelines.at(index).first()
  canvas(height, {
    for (x, name, tint) in lifelines {
      at(x, 6, line(angle: 90deg, length: (height - 6) * 1mm, stroke: 0.5pt + luma(160)))
      panel(x - head-width / 2, 0, head-width, 6, strong(name), tint: tint)
    }
    let y = 7.5
    for step in steps.pos() {
      let middle = y + step.height / 2
      if step.kind == "send" {
        let label = box(fill: white, outset: (y: 0.5mm, x: 0.4mm), step.label)
        tag((x(step.from) + x(step.to)) / 2, y + 1.7, label)
        arrow((x(step.from), y + 3.8), (x(step.to), y + 3.8), ..step.style)
      } else if step.kind == "act" {
        let note = box(fill: tints.note, stroke: 0.4pt + luma(120), inset: (x: 1.3mm, y: 1.2mm), step.label)
        tag(x(step.on), middle, note)
      } else {
        at(0, middle, line(length: 100%, stroke: (paint: accent, thickness: 0.6pt, dash: "dotted")))
        at(0, middle - 2, box(fill: white, inset: (y: 1mm, right: 1.5mm), text(accent, strong(step.label))))
      }
      y += step.height
    }
  })
}

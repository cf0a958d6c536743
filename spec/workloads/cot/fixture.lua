-- Small scenes on disk, laid out as the real ones are.
local dl = require("dl")
local cot = require("workloads.cot")
local files = require("spec.support.files")

local fixture = {
  VISIBLE = "Reflectance_0p66_(200m resolution)",
  INFRARED = "Reflectance_2p13_(200m resolution)",
  THICKNESS = "Cloud_optical_thickness_(200m resolution)",
  FRACTION = "Cloud_fraction_(200m)",
  RETRIEVAL = "Retrieved_COT_200m_resolution",
}

--- Scenes of 20 x 25 pixels, mostly cloudy on the left.
function fixture.scenes(count)
  local list = cot.generate_scenes(count, 5)
  for index, scene in ipairs(list) do
    for _, key in ipairs({ "visible", "infrared", "thickness", "fraction", "retrieval" }) do
      scene[key] = scene[key]:narrow(0, 0, 20):narrow(1, 0, 25):clone()
    end
    scene.fraction:narrow(1, 0, 3 + index % 5):fill_(0.25)
  end
  return list
end

function fixture.datasets(scene)
  return {
    [fixture.VISIBLE] = scene.visible,
    [fixture.INFRARED] = scene.infrared,
    [fixture.THICKNESS] = dl.where(scene.thickness:eq(0), 0 / 0, scene.thickness),
    [fixture.FRACTION] = scene.fraction,
  }
end

function fixture.path(folder, number)
  return ("%s/LES_profile_%05d.hdf5"):format(folder, number)
end

--- Writes the scenes and their retrievals to a new folder, and returns it.
function fixture.write(scenes)
  local folder = files.temporary_folder()
  dl.io.make_directories(folder .. "/COT_retrievals")
  for number, scene in ipairs(scenes) do
    dl.io.save(fixture.path(folder, number), fixture.datasets(scene))
    dl.io.save(fixture.path(folder .. "/COT_retrievals", number), { [fixture.RETRIEVAL] = scene.retrieval })
  end
  return folder
end

return fixture

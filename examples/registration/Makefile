# Carries one head's labels to others, rigidly and deformably, and scores both.
#   make -j -f examples/registration/Makefile
MVA ?= mva
OUT ?= registration
PEOPLE ?= 1 2 3
SPACING ?= 1.5

.PHONY: all
.DELETE_ON_ERROR:
.SECONDARY:

SCORES := $(foreach each,$(PEOPLE),$(OUT)/people/$(each)/rigid.score.mva.json $(OUT)/people/$(each)/demons.score.mva.json)
all: $(OUT)/dice.csv $(OUT)/index.html

$(OUT)/dice.csv: $(SCORES)
	$(MVA) table $^ --by-subject -o $@
$(OUT)/index.html: $(SCORES)
	$(MVA) qc $(OUT)/people -o $@

# Head 0 is the atlas.
$(OUT)/heads/%_labels.nii.gz:
	$(MVA) phantom brain --spacing $(SPACING) --seed $* -o $@
$(OUT)/heads/%_t1.nii.gz: $(OUT)/heads/%_labels.nii.gz
	$(MVA) simulate mri $< --seed $* -o $@

$(OUT)/people/%/rigid.nii.gz: $(OUT)/heads/%_t1.nii.gz $(OUT)/heads/0_t1.nii.gz
	$(MVA) rigid $^ -o $@ --transform $(@D)/rigid.tfm --qc $(@D)/rigid.png
$(OUT)/people/%/demons.nii.gz: $(OUT)/heads/%_t1.nii.gz $(OUT)/heads/0_t1.nii.gz
	$(MVA) demons $^ -o $@ --warp $(@D)/warp.nii.gz --qc $(@D)/demons.png

score = $(MVA) apply $(OUT)/heads/0_labels.nii.gz -t $(@D)/$(1) --like $< -o - \
    | $(MVA) compare $(OUT)/heads/$*_labels.nii.gz - --report $@ > /dev/null
$(OUT)/people/%/rigid.score.mva.json: $(OUT)/people/%/rigid.nii.gz
	$(call score,rigid.tfm)
$(OUT)/people/%/demons.score.mva.json: $(OUT)/people/%/demons.nii.gz
	$(call score,warp.nii.gz)
